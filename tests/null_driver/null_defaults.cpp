// Every driver call that the shim makes succeeds and does nothing, unless null_driver.cpp defines it.
#include "loader/driver.h"

#define QUOTE(symbol) #symbol
#define SUCCEED(name)                                    \
  [[gnu::weak]] CUresult null_##name() asm(QUOTE(name)); \
  CUresult null_##name() { return CUDA_SUCCESS; }

NCCLGUARD_DRIVER_CALLS(SUCCEED)
SUCCEED(cuStreamGetCaptureInfo_v2)
SUCCEED(cuLaunchKernel)
SUCCEED(cuGraphKernelNodeGetParams)

// cuda.h would rename these.
#undef cuGraphAddKernelNode
#undef cuGraphAddDependencies
#undef cuGraphNodeGetDependencies
SUCCEED(cuGraphAddKernelNode)
SUCCEED(cuGraphAddDependencies)
SUCCEED(cuGraphNodeGetDependencies)
