// A cubin in the process's memory, from its ELF header to a kernel's source line.
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "fault/cubin.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // The reader is given no size. Unreadable memory follows the input, so that what it finds there repeats.
  constexpr size_t kRoom = 1 << 20;
  static char* const kEnd = [] {
    void* start = mmap(nullptr, size_t{1} << 36, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mprotect(start, kRoom, PROT_READ | PROT_WRITE) != 0) std::abort();
    return static_cast<char*>(start) + kRoom;
  }();
  if (size > kRoom) return 0;
  const void* image = std::memcpy(kEnd - size, data, size);
  const auto cubin = ncclguard::fault::Cubin::at(reinterpret_cast<uint64_t>(image));
  if (const auto kernel = cubin ? cubin->function("first") : std::nullopt) std::ignore = cubin->line_of(*kernel, 0x40);
  return 0;
}
