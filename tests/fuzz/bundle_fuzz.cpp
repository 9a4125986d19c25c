// A bundle, as the tar inside it: a fuzzer cannot mutate through compression.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "dossier/bundle.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ncclguard::dossier;
  constexpr BundleLimits kLimits{.members = 64, .member_bytes = 1 << 20, .total_bytes = 4 << 20};
  Sources sources;
  add_bundle(sources, *memory_bytes({reinterpret_cast<const char*>(data), size}), "bundle", kLimits);
  if (sources.items.empty() && sources.gaps.empty()) std::abort();
  for (const Sources::Item& item : sources.items) {
    for (const auto& bytes : {item.journal, item.state}) {
      if (bytes == nullptr) continue;
      if (bytes->size() > kLimits.member_bytes) std::abort();
      std::string member(bytes->size(), '\0');
      bytes->read(0, member.data(), member.size());
    }
  }
  return 0;
}
