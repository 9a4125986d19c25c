// Shared by the host and the marker kernel.
#pragma once

#include <cstdint>

namespace ncclguard::progress {

// Both words hold the graph's id above a count of the markers that have run. A slot that still holds another graph's
// id starts again from 0, so nothing has to reset it.
struct MarkerArguments {
  uint64_t counter;  // in device memory
  uint64_t mirror;   // in host memory
  uint32_t graph;
};

}  // namespace ncclguard::progress
