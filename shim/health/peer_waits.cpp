#include "health/peer_waits.h"

#include <cinttypes>
#include <cstdio>
#include <memory>
#include <vector>

#include "callsite/forks.h"
#include "incident/lookup.h"
#include "loader/lookup.h"
#include "ncclguard/vendor/python.h"
#include "runtime/objects.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

using loader::Extent;

// Open MPI and MPICH, and the libraries in which they poll.
constexpr std::string_view kMpi = "/libmpi";
constexpr std::string_view kMpiFiles[] = {kMpi,      "/libopen-pal", "/mca_",      "/libucp.",
                                          "/libuct", "/libucs.",     "/libfabric", "/libhcoll"};

// The list of objects stands still within dl_iterate_phdr.
std::string_view function_at(uintptr_t return_address, bool (*wanted)(std::string_view name)) {
  using Search = std::pair<uintptr_t, std::optional<runtime::LoadedObject>>;
  Search search{return_address - 1, std::nullopt};
  const auto look = [](dl_phdr_info*, size_t, void* data) {
    auto& [address, found] = *static_cast<Search*>(data);
    found = runtime::LoadedObject::holding(address);
    return 1;
  };
  if (const callsite::BetweenForks between_forks(callsite::BetweenForks::IfForking::kGiveUp); between_forks)
    dl_iterate_phdr(look, &search);
  return search.second ? search.second->exported_function(search.first, wanted) : "";
}

std::string_view library_of(const format::Frame& frame) {
  const format::Module* module = incident::module_of(frame);
  return journal::text(module != nullptr ? module->path : 0);
}

std::string_view mpi_function_at(uintptr_t return_address) {
  const std::string_view name = function_at(
      return_address, [](std::string_view it) { return it.starts_with("MPI_") || it.starts_with("PMPI_"); });
  return name.substr(name.starts_with('P') ? 1 : 0);
}

struct Mappings {
  std::vector<Extent> mpi_code;
  bool has_mpi = false;
  Extent stack;  // the main thread's

  [[nodiscard]] bool is_mpi(uintptr_t word) const {
    return std::ranges::any_of(mpi_code, [&](const Extent& it) { return it.holds(reinterpret_cast<void*>(word)); });
  }
};

Mappings read_mappings() {
  Mappings found;
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  for (char line[512]; maps != nullptr && std::fgets(line, sizeof line, maps.get()) != nullptr;) {
    Extent extent;
    char access[5]{};
    if (std::sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s", &extent.begin, &extent.end, access) != 3) continue;
    if (sites::contains(line, "[stack]")) found.stack = extent;
    if (access[2] == 'x' && vendor::mentions(line, kMpiFiles)) found.mpi_code.push_back(extent);
    found.has_mpi = found.has_mpi || sites::contains(line, kMpi);
  }
  return found;
}

// MPI spins while it waits, and a running thread cannot be unwound from outside. But its stack can be watched. Earlier
// calls leave addresses there too, so only a word that turns from one address in MPI into another shows that MPI runs.
// On a crowded host the thread may wait long for a core, so a sample counts only if the stack has changed.
std::string spinning_mpi_call() {
  constexpr uintptr_t kDeepestStack = 256 << 10;
  constexpr int kSamples = 64;
  constexpr uint64_t kPause = 200 * safe::kMicrosecond;
  constexpr uint64_t kLongestWatch = 250 * safe::kMillisecond;
  const Mappings mappings = read_mappings();
  if (!mappings.has_mpi) return {};
  const uintptr_t bytes = std::min(mappings.stack.end - mappings.stack.begin, kDeepestStack);
  std::vector<uintptr_t> before(bytes / sizeof(uintptr_t));
  std::vector<uintptr_t> now(before.size());
  const uint64_t deadline = safe::deadline_in(kLongestWatch);
  for (int samples = 0; samples < kSamples && safe::time_until(deadline) != 0;
       before.swap(now), safe::sleep_until(safe::deadline_in(kPause))) {
    if (!safe::read_memory(now.data(), reinterpret_cast<void*>(mappings.stack.end - bytes), bytes)) break;
    if (now == before) continue;
    ++samples;
    for (size_t slot = now.size(); slot-- > 0;) {
      if (now[slot] == before[slot] || !mappings.is_mpi(now[slot]) || !mappings.is_mpi(before[slot])) continue;
      for (; slot < now.size(); ++slot) {
        const std::string_view name = mappings.is_mpi(now[slot]) ? mpi_function_at(now[slot]) : "";
        if (!name.empty()) return std::string(name);
      }
      return "MPI";
    }
  }
  return {};
}

}  // namespace

bool is_in_c10d(format::Site native) {
  bool found = false;
  incident::visit_frames(native, [&](const format::Frame& frame) {
    found = library_of(frame).ends_with("/libtorch_cpu.so") &&
            !function_at(frame.position, [](std::string_view name) { return name.starts_with("_ZN4c10d"); }).empty();
    return !found;
  });
  return found;
}

std::string mpi_call(format::Site native) {
  if (native == 0) return spinning_mpi_call();
  std::string call;
  incident::visit_frames(native, [&](const format::Frame& frame) {
    if (!sites::contains(library_of(frame), kMpi)) return true;
    const std::string_view name = mpi_function_at(frame.position);
    call = name.empty() ? "MPI" : name;
    return name.empty();
  });
  return call;
}

}  // namespace ncclguard::health
