// The driver's core dump, and the kernel names that come out of one.
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "dossier/bytes.h"
#include "symbols/core_dump.h"
#include "symbols/names.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ncclguard;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    symbols::short_name(symbols::parse_core_dump(bytes).kernel);
  } catch (const dossier::Unreadable&) {
    // Reading a whole damaged dump as a name would take most of the run.
    constexpr size_t kLongName = 2048;
    symbols::short_name(bytes.substr(0, kLongName));
  }
  return 0;
}
