// Included ahead of each CUDA source in place of what nvcc provides. translate.py rewrites the rest.
#pragma once
#pragma GCC system_header

// These two stay in the preprocessed text for translate.py to find.
#define __global__ __global__
#define __shared__ __shared__
#define __launch_bounds__(...)
#define __DEVICE_LAUNCH_PARAMETERS_H__

#include <assert.h>
#include <cuda_runtime.h>
#include <math.h>
#ifndef SIM_WITHOUT_RUNTIME
#include <nccl.h>
#endif
#include <stdio.h>

#include "device/intrinsics.h"
#include "device/launch.h"

// Under its own name, the simulator's empty version would also serve host code that AddressSanitizer checks.
asm(".set __asan_handle_no_return, sim_handle_no_return");

// Declared as glibc declares its own, which some systems' <assert.h> does again at each inclusion.
extern "C" [[gnu::noreturn]] inline void sim_assertion_failed(const char* condition, const char* file, unsigned line,
                                                              const char* function) noexcept {
  if (sim::device::execution) sim::device::fail_assertion(condition, file, line, function);
  __assert_fail(condition, file, line, function);
}
#define __assert_fail sim_assertion_failed

// Only now, since the toolkit's headers would choose GPU instructions by it.
#define __CUDA_ARCH__ 900
