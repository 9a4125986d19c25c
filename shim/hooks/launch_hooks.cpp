#include "hooks/launch_hooks.h"

#include <algorithm>
#include <span>

#include "callsite/callsite.h"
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
        static_cast<int>(attribute.id) == kLaunchCompletionEvent) {
      progress::event_recorded(attribute.value.programmaticEvent.event, {});
    }
  }
  return flags;
}

format::KernelShape shape_of(const CUlaunchConfig& config) {
  const auto narrow = [](unsigned threads) { return static_cast<uint16_t>(threads); };
  return {.grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
          .block = {narrow(config.blockDimX), narrow(config.blockDimY), narrow(config.blockDimZ)},
          .shared_bytes = config.sharedMemBytes};
}

}  // namespace

// Copying it takes a few vector moves. GCC would clear a record with `rep stos`, which takes far longer to start.
constinit format::Launch g_blank_kernel_launch{.kind = format::LaunchKind::kKernel};

[[gnu::hot]] int launch(Call& call, CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                        void** parameters, void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
  return launch_configured(call, &config, kernel, parameters, extra);
}

[[gnu::hot]] int launch_configured(Call& call, const CUlaunchConfig* config, CUfunction kernel, void** parameters,
                                   void** /*extra*/) {
  if (config == nullptr) return only_check(call);
  const progress::Target target = progress::locate(config->hStream, call.per_thread());
  if (target.context == nullptr) return only_check(call);

  const progress::Kernel known = progress::kernel_of(kernel, *target.context, parameters);
  format::Launch record = g_blank_kernel_launch;
  record.name = known.name;
  record.site = callsite::here(reinterpret_cast<uint64_t>(kernel));
  record.flags = apply_attributes(*config);
  record.kernel = shape_of(*config);
  if (known.nccl) {
    record.flags |= format::kNcclKernel;
    if (!g_nccl_seen) safe::add(journal::coverage().unseen_nccl_kernels);
  }
  return submit(call, target, record, [&] {
    if (known.pointers != nullptr && record.seq != 0) known.pointers->keep(record.seq, parameters);
  });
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
