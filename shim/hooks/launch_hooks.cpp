#include "hooks/launch_hooks.h"

#include <span>

#include "hooks/checked.h"
#include "hooks/nccl_call.h"
#include "progress/events.h"
#include "progress/kernels.h"

namespace ncclguard::hooks {
namespace {

uint16_t apply_attributes(const CUlaunchConfig& config) {
  uint16_t flags = 0;
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.attrs != nullptr ? config.numAttrs : 0)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
        attribute.value.programmaticStreamSerializationAllowed != 0) {
      flags |= format::kProgrammatic;
    }
    // These record an event that fires before the kernel ends, so it stands for no finished work.
    constexpr int kLaunchCompletionEvent = 12;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT ||
        static_cast<int>(attribute.id) == kLaunchCompletionEvent) [[unlikely]] {
      progress::event_recorded(attribute.value.programmaticEvent.event, {});
    }
  }
  return flags;
}

void set_shape(format::KernelShape& shape, const CUlaunchConfig& config) {
  shape.grid[0] = config.gridDimX;
  shape.grid[1] = config.gridDimY;
  shape.grid[2] = config.gridDimZ;
  shape.block[0] = static_cast<uint16_t>(config.blockDimX);
  shape.block[1] = static_cast<uint16_t>(config.blockDimY);
  shape.block[2] = static_cast<uint16_t>(config.blockDimZ);
  shape.shared_bytes = config.sharedMemBytes;
}

progress::Target locate(const Call& call, const CUlaunchConfig& config, CUfunction kernel) {
  progress::prefetch_kernel(kernel);
  return progress::locate(config.hStream, call.per_thread());
}

}  // namespace

// Copying it takes a few vector moves. GCC would clear a record with `rep stos`, which takes far longer to start.
constinit format::Launch g_blank_kernel_launch{.kind = format::LaunchKind::kKernel};

[[gnu::hot, gnu::flatten]] KernelLaunch::KernelLaunch(const Call& call, const CUlaunchConfig& config, CUfunction kernel,
                                                      void** parameters)
    : call_(call),
      target_(locate(call, config, kernel)),
      record_(g_blank_kernel_launch),
      submission_(target_, describe(config, kernel, parameters)) {
  if (pointers_ != nullptr && record_.seq != 0) [[likely]]
    pointers_->keep(record_.seq, parameters);
}

format::Launch& KernelLaunch::describe(const CUlaunchConfig& config, CUfunction kernel, void** parameters) {
  if (target_.context == nullptr) [[unlikely]]
    return record_;
  set_shape(record_.kernel, config);
  record_.flags = apply_attributes(config);
  record_.site = site_of_work(reinterpret_cast<uint64_t>(kernel));
  const progress::Kernel known = progress::kernel_of(kernel, *target_.context, parameters);
  record_.name = known.name;
  pointers_ = known.pointers;
  if (known.nccl) [[unlikely]] {
    record_.flags |= format::kNcclKernel;
    if (!g_nccl_seen) safe::add(journal::coverage().unseen_nccl_kernels);
  }
  return record_;
}

[[gnu::hot]] int KernelLaunch::finish(int result) {
  submission_.finish(static_cast<CUresult>(result));
  return checked(call_, result, {target_.stream}, target_.context != nullptr ? &record_ : nullptr);
}

int look_up_kernel(Call& call, const void* found, const void* /*module*/, const char* name) {
  const int result = call();
  if (result == CUDA_SUCCESS) progress::kernel_looked_up(*static_cast<void* const*>(found), name);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_FOUND && name != nullptr) {
    const format::Launch unloaded{.name = journal::intern(name)};
    note_refusal(call, result, &unloaded);
  }
  return result;
}

int alias_kernel(Call& call, const CUfunction* function, CUkernel kernel) {
  const int result = call();
  if (result == CUDA_SUCCESS) progress::kernel_aliased(*function, kernel);
  if (result != CUDA_SUCCESS) note_refusal(call, result, nullptr);
  return result;
}

int unload_kernels(Call& call, const void* /*module*/) {
  // Another thread may be given one of its handles before the call returns.
  progress::kernels_unloaded();
  const int result = call();
  progress::kernels_unloaded();
  return result;
}

}  // namespace ncclguard::hooks
