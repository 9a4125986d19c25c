// Keeps the job's GPU memory in a state in which another process can open it, also after a sticky error.
#pragma once

#include <cuda.h>

#include <atomic>
#include <optional>
#include <vector>

#include "ncclguard/salvage_protocol.h"
#include "progress/allocations.h"
#include "safe/files.h"

namespace ncclguard::salvage {

bool enabled();

// Covers all memory that it can, and then throws a Failure for the first obstacle. It starts neither CUDA nor the shim.
void enable();

// For the hooks. They do nothing unless salvage is enabled.
void share_new(const progress::Allocation& allocation);
// The properties for cuMemCreate that make its memory shareable, where the job's own do not.
std::optional<CUmemAllocationProp> shareable_properties(const CUmemAllocationProp* properties);

// The allocations or mappings that hold all of a range, in order. Throws a Failure where there is a gap.
std::vector<progress::Allocation> allocations_holding(uint64_t address, uint64_t bytes);

// What the helper needs in order to open one allocation.
struct Export {
  Request request{};
  safe::Fd file{-1};
  int device = -1;
};
Export export_for_helper(const progress::Allocation& allocation);

}  // namespace ncclguard::salvage
