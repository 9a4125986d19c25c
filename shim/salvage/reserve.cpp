#include "salvage/reserve.h"

#include <array>
#include <atomic>

#include "progress/allocations.h"
#include "progress/graph_sources.h"
#include "progress/out_of_memory.h"
#include "salvage/callers.h"
#include "salvage/failure.h"

namespace ncclguard::salvage {
namespace {

using loader::driver;

constexpr size_t kReserveBytes = size_t{640} << 20;

std::array<std::atomic<CUmemGenericAllocationHandle>, progress::kMaxContexts> g_reserves;  // by device

bool has_slot(int device) { return device >= 0 && device < std::ssize(g_reserves); }

}  // namespace

void keep_reserve(const progress::Context& context) {
  const int device = context.record->device;
  if (!has_slot(device) || g_reserves[device] != 0 || context.abandoned) return;
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context.handle);
  size_t free = 0;
  size_t total = 0;
  if (driver().cuMemGetInfo(&free, &total) != CUDA_SUCCESS) return;
  if (free < kReserveBytes) {
    throw Failure{Scope::kAnyMemory, fmt::format("GPU {} has {} MiB free, and the helper's context needs about {}",
                                                 device, free >> 20, kReserveBytes >> 20)};
  }
  // The job's kernels and libraries also need memory that they do not ask the hooks for.
  if (free < 2 * kReserveBytes) return;
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUmemGenericAllocationHandle made = 0;
  CUmemGenericAllocationHandle none = 0;
  if (driver().cuMemCreate(&made, kReserveBytes, &properties, 0) != CUDA_SUCCESS) return;
  if (!g_reserves[device].compare_exchange_strong(none, made)) driver().cuMemRelease(made);
}

bool release_reserve(int device) {
  const CUmemGenericAllocationHandle reserve = has_slot(device) ? g_reserves[device].exchange(0) : 0;
  if (reserve == 0) return false;
  const loader::RelaxedCapture relaxed;
  driver().cuMemRelease(reserve);
  return true;
}

// PyTorch answers a first refusal by emptying its cache and asking again, except during a capture or with a
// pool. Yielding at once would only let that cache grow into the reserve.
bool yield_reserve(bool is_pooled) {
  const progress::Context* context = progress::current_context();
  const int device = context != nullptr ? context->record->device : -1;
  if (!has_slot(device) || g_reserves[device] == 0) return false;
  const bool asks_again = !is_pooled && !progress::is_retrying() && !progress::t_in_nccl &&
                          !progress::any_capture_open() && is_called_by_caching_allocator();
  return !asks_again && release_reserve(device);
}

}  // namespace ncclguard::salvage
