// The driver's start, and the end of contexts, which takes the shim's events and memory with it.
#pragma once

#include <cuda.h>

#include "hooks/call.h"

namespace ncclguard::hooks {

int initialise(Call& call, unsigned flags);
int destroy_context(Call& call, CUcontext handle);
int destroy_green_context(Call& call, void* green);
int release_primary_context(Call& call, CUdevice device);
int reset_primary_context(Call& call, CUdevice device);

}  // namespace ncclguard::hooks
