#include "progress/marker.h"

using ncclguard::progress::GraphWords;
using ncclguard::progress::LaneWord;
using ncclguard::progress::MarkArguments;

extern "C" __global__ void ncclguard_mark(MarkArguments mark) {
  uint64_t* word = reinterpret_cast<GraphWords*>(mark.host)->lanes + mark.lane;
  reinterpret_cast<volatile LaneWord*>(word)->passed = mark.passed;
}

extern "C" __global__ void ncclguard_mark_end(MarkArguments mark) {
  auto* host = reinterpret_cast<volatile GraphWords*>(mark.host);
  auto* device = reinterpret_cast<volatile GraphWords*>(mark.device);
  uint64_t word = device->lanes[mark.lane];
  if ((mark.roles & ncclguard::progress::kOpensLane) != 0) {
    const uint32_t replay = word >> 32 == mark.graph ? static_cast<uint32_t>(word) + 1 : 1;
    word = uint64_t{mark.graph} << 32 | replay;
    device->lanes[mark.lane] = word;
  }
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  if ((mark.roles & ncclguard::progress::kStartsTimer) != 0) device->time = now;
  if ((mark.roles & ncclguard::progress::kStopsTimer) != 0) host->time = now - device->time;
  host->lanes[mark.lane] = word << 32 | mark.passed;
}
