// The compiler calls these before each load and store in a CUDA source. On the job's own threads they do nothing.
#include <link.h>

#include <algorithm>

#include "device/threads.h"

namespace sim::device {
namespace {

constexpr unsigned kCachedRanges = 8;
constexpr unsigned kSpinReads = 4096;  // of one address in a row: the thread is waiting for it to change
constexpr uint64_t kSpinPause = 200'000;
constexpr unsigned kAccessesPerPause = 256;

struct Cache {
  Range ranges[kCachedRanges];
  unsigned filled;
  uint64_t version;
  bool checking;
  uintptr_t last_read;
  unsigned repeats;
  unsigned accesses;
};
__thread Cache cache{};

// The module's variables and constants, and its thread-local block, where __shared__ variables live.
struct Module {
  Range image;
  Range locals;
};
__thread Module module{};

int find_module(dl_phdr_info* object, size_t, void*) {
  Module found{{object->dlpi_addr, object->dlpi_addr}};
  for (int index = 0; index < object->dlpi_phnum; ++index) {
    const ElfW(Phdr)& segment = object->dlpi_phdr[index];
    if (segment.p_type == PT_LOAD) found.image.end = object->dlpi_addr + segment.p_vaddr + segment.p_memsz;
    if (segment.p_type == PT_TLS) found.locals.end = segment.p_memsz;
  }
  if (!found.image.holds(reinterpret_cast<uintptr_t>(&find_module), 1)) return 0;
  found.locals.begin = reinterpret_cast<uintptr_t>(object->dlpi_tls_data);
  found.locals.end += found.locals.begin;
  module = found;
  return 1;
}

Range look_up(uintptr_t address) {
  if (!module.image.end) dl_iterate_phdr(find_module, nullptr);
  if (module.image.holds(address, 1)) return module.image;
  if (module.locals.holds(address, 1)) return module.locals;
  Range range;
  return in_thread_storage(address, range) ? range : execution->mapping(address);
}

void drop_stale_ranges() {
  const uint64_t version = execution->mapping_version();
  if (version != cache.version) std::fill_n(cache.ranges, kCachedRanges, Range{});
  cache.version = version;
}

__attribute__((noinline)) void check_slowly(uintptr_t address, size_t bytes, size_t alignment, bool read) {
  for (uintptr_t next = address; next < address + bytes;) {
    const Range range = look_up(next);
    if (!range.end) fault(cudaErrorIllegalAddress, {next, true, !read});
    cache.ranges[cache.filled++ % kCachedRanges] = range;
    next = range.end;
  }
  if (address % alignment) fault(cudaErrorMisalignedAddress, {address, true, !read});
}

__attribute__((noinline)) void pause_now_and_then() {
  stop_if_frozen();
  drop_stale_ranges();
  if (cache.repeats >= kSpinReads && threadIdx.x == 0) sleep(kSpinPause);
}

__attribute__((always_inline)) inline void check(uintptr_t address, size_t bytes, size_t alignment, bool read) {
  Cache* own = &cache;
  asm("" : "+r"(own));  // or the compiler would look the thread's storage up again at each use
  if (!own->checking) return;
  own->repeats = read && address == own->last_read ? own->repeats + 1 : 0;
  own->last_read = address;
  if (++own->accesses % kAccessesPerPause == 0) pause_now_and_then();
  for (const Range& range : own->ranges) {
    if (range.holds(address, bytes) && address % alignment == 0) return;
  }
  check_slowly(address, bytes, alignment, read);
}

}  // namespace

void set_checking(bool in_kernel) {
  cache.checking = in_kernel;
  cache.repeats = 0;
  drop_stale_ranges();
}

}  // namespace sim::device

#pragma GCC visibility push(hidden)
// The host's compiler also uses 16-byte moves for structs that are aligned to less.
#define CHECKS(size, alignment)                                     \
  extern "C" void __asan_load##size##_noabort(uintptr_t address) {  \
    sim::device::check(address, size, alignment, true);             \
  }                                                                 \
  extern "C" void __asan_store##size##_noabort(uintptr_t address) { \
    sim::device::check(address, size, alignment, false);            \
  }
CHECKS(1, 1)
CHECKS(2, 2)
CHECKS(4, 4)
CHECKS(8, 8)
CHECKS(16, 8)
extern "C" void __asan_loadN_noabort(uintptr_t address, size_t bytes) { sim::device::check(address, bytes, 1, true); }
extern "C" void __asan_storeN_noabort(uintptr_t address, size_t bytes) { sim::device::check(address, bytes, 1, false); }
extern "C" void sim_handle_no_return() {}
extern "C" void __asan_before_dynamic_init(const char*) {}
extern "C" void __asan_after_dynamic_init() {}
#pragma GCC visibility pop
