#include "hooks/memory_hooks.h"

#include "callsite/callsite.h"
#include "guard/guard_context.h"
#include "guard/red_zones.h"
#include "hooks/checked.h"
#include "hooks/spared_calls.h"
#include "loader/driver.h"
#include "progress/allocations.h"
#include "progress/blocking_call.h"
#include "progress/out_of_memory.h"
#include "progress/poller.h"
#include "progress/rollback.h"
#include "salvage/reserve.h"
#include "salvage/sharing.h"

namespace ncclguard::hooks {
namespace {

using progress::AllocationKind;

bool yield_guard_memory(size_t bytes) {
  const progress::Context* context = progress::current_context();
  guard::GuardContext* guard_context = context != nullptr ? guard::guard_context_of(*context) : nullptr;
  if (guard_context == nullptr) return false;
  progress::report_progress();
  return guard_context->yield_memory(bytes);
}

// A refused allocation has no effect, so it can be made again once the shim has given its own memory back.
int make_allocation(Call& call, size_t bytes, bool is_pooled = false) {
  int result = call();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && yield_guard_memory(bytes)) result = call();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && salvage::yield_reserve(is_pooled)) result = call();
  return result;
}

int allocation_result(const Call& call, int result, size_t bytes) {
  const bool is_piece = std::string_view(call.name()) == "cuMemCreate";
  if (result == CUDA_SUCCESS) progress::memory_granted(bytes, is_piece);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return checked(call, result);
  progress::memory_refused(bytes, is_piece, for_nccl(call));
  progress::call_failed(call.name(), result, {});
  return result;
}

void note(const Call& call, uint64_t base, uint64_t bytes, AllocationKind kind) {
  const progress::Context* context = progress::current_context();
  progress::Allocation allocation{.base = base,
                                  .bytes = bytes,
                                  .kind = kind,
                                  .context = kind == AllocationKind::kPlain ? context : nullptr,
                                  .site = callsite::here(call.text()),
                                  .device = context != nullptr ? context->record->device : -1,
                                  .for_nccl = for_nccl(call)};
  progress::allocated(allocation);
  salvage::share_new(allocation);
}

uint64_t base_of(CUdeviceptr address) {
  CUdeviceptr base = 0;
  size_t bytes = 0;
  loader::driver().cuMemGetAddressRange(&base, &bytes, address);
  return base;
}

void hide_red_zone(size_t* bytes, CUdeviceptr address) {
  if (bytes != nullptr) *bytes = guard::size_as_requested(base_of(address), *bytes);
}

int free_with_zone(Call& call, CUdeviceptr base) {
  guard::before_free(base);
  progress::Rollback unwound([&] { guard::after_free(base, false); });
  const int result = call();
  unwound.dismiss();
  // Damage to the zone counts only while the zone is known.
  progress::report_progress();
  guard::after_free(base, result == CUDA_SUCCESS);
  return result;
}

}  // namespace

int allocate(Call& call, const CUdeviceptr* base, size_t& bytes) {
  const progress::Context* context = progress::current_context();
  const size_t requested = bytes;
  guard::PlannedZone zone(for_nccl(call) ? nullptr : context, requested);
  bytes += zone.bytes();
  const int result = make_allocation(call, bytes);
  if (result == CUDA_SUCCESS) {
    note(call, *base, requested, AllocationKind::kPlain);
    zone.add(*base);
  }
  return allocation_result(call, result, requested);
}

int allocate_pitched(Call& call, const CUdeviceptr* base, const size_t* pitch, size_t width, size_t height, unsigned) {
  const int result = make_allocation(call, width * height);
  if (result == CUDA_SUCCESS) note(call, *base, *pitch * height, AllocationKind::kPlain);
  return allocation_result(call, result, width * height);
}

int pooled_allocation(Call& call, const CUdeviceptr* base, size_t bytes) {
  const int result = make_allocation(call, bytes, /*is_pooled=*/true);
  if (result == CUDA_SUCCESS) note(call, *base, bytes, AllocationKind::kPooled);
  return allocation_result(call, result, bytes);
}

int other_allocation(Call& call, size_t bytes) { return allocation_result(call, make_allocation(call, bytes), bytes); }

int create_physical(Call& call, const CUmemGenericAllocationHandle*, size_t bytes,
                    const CUmemAllocationProp*& properties, unsigned long long) {
  const CUmemAllocationProp* const own = properties;
  const std::optional<CUmemAllocationProp> shareable =
      for_nccl(call) ? std::nullopt : salvage::shareable_properties(own);
  if (!shareable) return other_allocation(call, bytes);
  properties = &*shareable;
  const int result = make_allocation(call, bytes);
  properties = own;
  const bool is_final = result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY;
  return is_final ? allocation_result(call, result, bytes) : other_allocation(call, bytes);
}

int map(Call& call, CUdeviceptr base, size_t bytes, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  const int result = call();
  progress::pieces_mapped();
  if (result == CUDA_SUCCESS) note(call, base, bytes, AllocationKind::kMapped);
  return checked(call, result);
}

int unmap(Call& call, CUdeviceptr base, size_t bytes) {
  progress::Release release(base, bytes);
  const int result = call();
  if (result == CUDA_SUCCESS) release.confirm(format::MemoryEvent::kUnmap);
  return checked(call, result);
}

int release(Call& call, CUdeviceptr base) {
  if (base == 0) return only_check(call);
  progress::Release release(base, 1);
  const progress::BlockingCall waits_for_kernels(call.text(), release.site());
  const int result = free_with_zone(call, base);
  if (result == CUDA_SUCCESS) release.confirm(format::MemoryEvent::kFree);
  return spare_free(checked(call, result));
}

int release_on_stream(Call& call, CUdeviceptr base, CUstream stream) {
  const bool capturing = progress::locate(stream, call.per_thread()).capturing;
  progress::Release release(base, 1);
  const int result = free_with_zone(call, base);
  if (result == CUDA_SUCCESS && capturing) release.confirm_silently();
  if (result == CUDA_SUCCESS && !capturing) release.confirm(format::MemoryEvent::kFreeAsync);
  return spare_free(checked(call, result));
}

int query_range(Call& call, const CUdeviceptr*, size_t* bytes, CUdeviceptr address) {
  const int result = call();
  if (result == CUDA_SUCCESS) hide_red_zone(bytes, address);
  return result;
}

int query_attribute(Call& call, void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return query_attributes(call, 1, &attribute, &value, address);
}

int query_attributes(Call& call, unsigned count, const CUpointer_attribute* attributes, void** values,
                     CUdeviceptr address) {
  const int result = call();
  for (unsigned i = 0; result == CUDA_SUCCESS && i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) hide_red_zone(static_cast<size_t*>(values[i]), address);
  }
  return result;
}

int export_memory(Call& call, const CUipcMemHandle*, CUdeviceptr address) {
  const int result = call();
  if (result == CUDA_SUCCESS) guard::retire_red_zone(base_of(address));
  return checked(call, result);
}

}  // namespace ncclguard::hooks
