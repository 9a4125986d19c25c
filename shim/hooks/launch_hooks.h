// Kernel launches, and the lookups that give kernels their names.
#pragma once

#include <cuda.h>

#include "hooks/call.h"

namespace ncclguard::hooks {

int launch(Call& call, CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
           unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
           void** extra = nullptr);
int launch_configured(Call& call, const CUlaunchConfig* config, CUfunction kernel, void** parameters, void** extra);

// `found` points at a CUfunction or a CUkernel.
int look_up_kernel(Call& call, const void* found, const void* module, const char* name);
int alias_kernel(Call& call, const CUfunction* function, CUkernel kernel);
int unload_kernels(Call& call, const void* module);

}  // namespace ncclguard::hooks
