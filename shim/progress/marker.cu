#include "progress/marker.h"

extern "C" __global__ void ncclguard_mark(ncclguard::progress::MarkerArguments arguments) {
  auto* counter = reinterpret_cast<volatile uint64_t*>(arguments.counter);
  const uint64_t before = *counter;
  const uint32_t count = before >> 32 == arguments.graph ? static_cast<uint32_t>(before) + 1 : 1;
  const uint64_t after = uint64_t{arguments.graph} << 32 | count;
  *counter = after;
  *reinterpret_cast<volatile uint64_t*>(arguments.mirror) = after;
}
