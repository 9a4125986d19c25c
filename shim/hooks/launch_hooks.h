// Kernel launches, and the lookups that give kernels their names.
#pragma once

#include <cuda.h>

#include "hooks/call.h"
#include "hooks/checked.h"
#include "progress/arguments.h"
#include "progress/submission.h"

namespace ncclguard::hooks {

// Made before the driver gets the launch, and finished with its answer. The handlers call the driver themselves: each
// frame that lies under that call costs the job a mispredicted return.
class KernelLaunch {
 public:
  KernelLaunch(const Call& call, const CUlaunchConfig& config, CUfunction kernel, void** parameters);
  int finish(int result);

 private:
  format::Launch& describe(const CUlaunchConfig& config, CUfunction kernel, void** parameters);

  const Call& call_;
  const progress::Target target_;
  const progress::PointerSlots* pointers_ = nullptr;
  format::Launch record_;
  progress::Submission submission_;
};

inline int launch_configured(Call& call, const CUlaunchConfig* config, CUfunction kernel, void** parameters,
                             void** /*extra*/) {
  if (config == nullptr) [[unlikely]]
    return only_check(call);
  KernelLaunch launch(call, *config, kernel, parameters);
  return launch.finish(call());
}

inline int launch(Call& call, CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                  unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                  void** extra = nullptr) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
  return launch_configured(call, &config, kernel, parameters, extra);
}

// `found` points at a CUfunction or a CUkernel.
int look_up_kernel(Call& call, const void* found, const void* module, const char* name);
int alias_kernel(Call& call, const CUfunction* function, CUkernel kernel);
int unload_kernels(Call& call, const void* module);

}  // namespace ncclguard::hooks
