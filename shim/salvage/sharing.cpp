#include "salvage/sharing.h"

#include "loader/heap.h"
#include "loader/no_cancellation.h"
#include "ncclguard/vendor/cuda.h"
#include "progress/contexts.h"
#include "publish/announce.h"
#include "runtime/arming.h"
#include "safe/forks.h"
#include "salvage/failure.h"
#include "salvage/helper.h"
#include "salvage/reserve.h"
#include "salvage/spare_event.h"

namespace ncclguard::salvage {
namespace {

using loader::driver;
using progress::Allocation;
using progress::AllocationKind;

constexpr const char* kPooled =
    "it comes from a stream-ordered pool, as with PyTorch's backend:cudaMallocAsync, and cannot be shared";
constexpr const char* kNotShareable =
    "it was created without a shareable handle type; enable salvage before the job allocates it";

// A program may enable salvage and then fork its workers.
NCCLGUARD_INHERITED std::atomic<bool> g_enabled{false};
std::atomic<uint64_t> g_checked_contexts{0};  // by Context::index

[[noreturn]] void refuse(const Allocation& allocation, std::string_view why) {
  throw Failure{Scope::kThisMemory, fmt::format("the memory at {:#x} cannot be salvaged: {}", allocation.base, why)};
}

void check_admits_helper(const progress::Context& context) {
  g_checked_contexts |= uint64_t{1} << context.index;
  const int device = context.record->device;
  if ((safe::load(context.record->flags) & format::kMpsClient) != 0) {
    throw Failure{Scope::kAnyMemory,
                  fmt::format("GPU {} is under MPS, which admits no new process after a fault", device)};
  }
  int mode = CU_COMPUTEMODE_DEFAULT;
  driver().cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device);
  if (mode == CU_COMPUTEMODE_DEFAULT) return;
  throw Failure{Scope::kAnyMemory,
                fmt::format("GPU {} is in an exclusive compute mode, and admits no second process", device)};
}

// The driver gives this handle only before a fault. It is asked directly, so the allocation keeps its red zone.
void take_ipc_handle(const Allocation& allocation) {
  if (allocation.context == nullptr) refuse(allocation, "its context is not watched");
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(allocation.context->handle);
  CUipcMemHandle handle{};
  const CUresult result = driver().cuIpcGetMemHandle(&handle, allocation.base);
  if (result == CUDA_SUCCESS) return progress::keep_ipc_handle(allocation, handle);
  if (progress::still_allocated(allocation))
    refuse(allocation, "the driver gave no handle for it: " + describe(result));
}

// The physical memory behind a mapping. These calls work after a fault too.
class Physical {
 public:
  explicit Physical(const Allocation& mapping)
      : retained_(driver().cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(mapping.base))),
        result_(retained_ != CUDA_SUCCESS ? retained_
                                          : driver().cuMemGetAllocationPropertiesFromHandle(&properties, handle)) {}
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical() {
    if (retained_ == CUDA_SUCCESS) driver().cuMemRelease(handle);
  }

  [[nodiscard]] CUresult result() const { return result_; }
  [[nodiscard]] bool on_gpu() const { return properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE; }
  [[nodiscard]] bool shares_as(int types) const { return (properties.requestedHandleTypes & types) != 0; }

  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties{};

 private:
  CUresult retained_;
  CUresult result_;
};

Export export_mapping(const Allocation& mapping) {
  const Physical physical(mapping);
  if (physical.result() != CUDA_SUCCESS)
    refuse(mapping, "the driver gave no handle for it: " + describe(physical.result()));
  if (!physical.on_gpu()) refuse(mapping, "it does not lie on a GPU");
  if (!physical.shares_as(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | vendor::kFabricHandle))
    refuse(mapping, kNotShareable);

  Export shared{.request = {.bytes = mapping.bytes}, .device = physical.properties.location.id};
  CUresult result = CUDA_SUCCESS;
  if (physical.shares_as(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) {
    int file = -1;
    shared.request.verb = Verb::kOpenFile;
    result = driver().cuMemExportToShareableHandle(&file, physical.handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result == CUDA_SUCCESS) shared.file = safe::Fd(file);
  } else {
    shared.request.verb = Verb::kOpenFabric;
    result = driver().cuMemExportToShareableHandle(shared.request.handle, physical.handle,
                                                   static_cast<CUmemAllocationHandleType>(vendor::kFabricHandle), 0);
  }
  if (result != CUDA_SUCCESS) refuse(mapping, "the driver did not share it: " + describe(result));
  return shared;
}

// NCCL's own buffers, and its mappings of other ranks' memory, are nothing that a job would save.
void share_present(const Allocation& allocation) {
  if (allocation.kind == AllocationKind::kPlain) {
    if (!allocation.ipc_handle) take_ipc_handle(allocation);
  } else if (allocation.for_nccl) {
    return;
  } else if (allocation.kind == AllocationKind::kPooled) {
    refuse(allocation, kPooled);
  } else if (const Physical physical(allocation); physical.on_gpu() && !physical.shares_as(~0)) {
    refuse(allocation, kNotShareable);
  }
}

// Nobody is there to take an error, so the first of each scope is printed.
std::atomic_flag& warned_of(Scope scope) {
  static std::atomic_flag warned[2];
  return warned[scope == Scope::kAnyMemory];
}

template <class Step>
void warn_on_failure(Step step) {
  const loader::NoCancellation no_cancellation;
  loader::if_memory_allows([&] {
    try {
      step();
    } catch (const Failure& failure) {
      if (!warned_of(failure.scope).test_and_set()) publish::print_line("salvage is enabled, but " + failure.cause);
    }
  });
}

}  // namespace

bool enabled() { return g_enabled; }

void enable() {
  locate_helper();
  g_enabled = true;
  if (!runtime::armed()) return;
  std::optional<Failure> first;
  const auto attempt = [&](auto step) {
    try {
      step();
    } catch (Failure& failure) {
      if (!first) first = std::move(failure);
    }
  };
  for (const progress::Context* context : progress::all_contexts()) {
    if (context->handle == nullptr) continue;
    keep_spare_event(*context);
    attempt([&] {
      check_admits_helper(*context);
      keep_reserve(*context);
    });
  }
  for (const Allocation& allocation : progress::all_allocations()) attempt([&] { share_present(allocation); });
  if (first) throw std::move(*first);
}

void share_new(const Allocation& allocation) {
  if (!enabled()) return;
  warn_on_failure([&] {
    const progress::Context* context = progress::current_context();
    if (context != nullptr) keep_spare_event(*context);
    // A pool allocates for each tensor, and a Failure that will not be printed still costs a throw.
    if (allocation.kind == AllocationKind::kPooled && !allocation.for_nccl && warned_of(Scope::kThisMemory).test())
      return;
    if (allocation.kind != AllocationKind::kMapped) share_present(allocation);
    if (context == nullptr) return;
    if (((g_checked_contexts >> context->index) & 1) == 0) check_admits_helper(*context);
    keep_reserve(*context);
  });
}

std::optional<CUmemAllocationProp> shareable_properties(const CUmemAllocationProp* properties) {
  if (!enabled() || properties == nullptr || properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return std::nullopt;
  }
  CUmemAllocationProp shareable = *properties;
  shareable.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return shareable;
}

std::vector<Allocation> allocations_holding(uint64_t address, uint64_t bytes) {
  std::vector<Allocation> parts;
  for (uint64_t next = address; next - address < bytes; next = parts.back().end()) {
    const std::optional<Allocation> part = progress::find_allocation(next, 0);
    if (parts.empty() && !part) {
      throw Failure{Scope::kThisMemory,
                    fmt::format("no GPU memory that can be shared lies at {:#x}: it is managed memory, host memory, "
                                "another process's, or freed",
                                next)};
    }
    const bool adjoins =
        part && (parts.empty() || (part->kind == AllocationKind::kMapped && parts.back().kind == part->kind));
    if (!adjoins) {
      throw Failure{Scope::kThisMemory,
                    fmt::format("the {} bytes at {:#x} run past their allocation, which ends after {}", bytes, address,
                                next - address)};
    }
    parts.push_back(*part);
  }
  return parts;
}

Export export_for_helper(const Allocation& allocation) {
  if (allocation.kind == AllocationKind::kPooled) refuse(allocation, kPooled);
  if (allocation.kind == AllocationKind::kMapped) return export_mapping(allocation);
  if (!allocation.ipc_handle) refuse(allocation, "no handle was taken for it while its context was healthy");
  Export shared{.request = {.verb = Verb::kOpenIpc}, .device = allocation.device};
  std::memcpy(shared.request.handle, &*allocation.ipc_handle, sizeof shared.request.handle);
  return shared;
}

}  // namespace ncclguard::salvage
