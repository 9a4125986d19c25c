// The kernels of a trial, each launched from a line of its own.
#pragma once

#include "kernels.cuh"

// clang-format off
KERNEL(kernel_a) KERNEL(kernel_b) KERNEL(kernel_c) KERNEL(kernel_d) KERNEL(kernel_e) KERNEL(kernel_f)
KERNEL(kernel_g) KERNEL(kernel_h) KERNEL(kernel_i) KERNEL(kernel_j) KERNEL(kernel_k) KERNEL(kernel_l)
KERNEL(kernel_m) KERNEL(kernel_n) KERNEL(kernel_o) KERNEL(kernel_p) KERNEL(kernel_q) KERNEL(kernel_r)
KERNEL(kernel_s) KERNEL(kernel_t) KERNEL(kernel_u) KERNEL(kernel_v) KERNEL(kernel_w) KERNEL(kernel_x)
    // clang-format on

    struct Launcher {
  const char* name;
  int line;
  void (*kernel)(Work);
  void (*launch)(const cudaLaunchConfig_t& config, const Work& work);
};

#define LAUNCHER(name)                                                                                      \
  {                                                                                                         \
#name, __LINE__, name,                                                                                  \
        [](const cudaLaunchConfig_t& config, const Work& work) { cudaLaunchKernelEx(&config, name, work); } \
  }

// clang-format off
inline const Launcher kLaunchers[] = {
    LAUNCHER(kernel_a),
    LAUNCHER(kernel_b),
    LAUNCHER(kernel_c),
    LAUNCHER(kernel_d),
    LAUNCHER(kernel_e),
    LAUNCHER(kernel_f),
    LAUNCHER(kernel_g),
    LAUNCHER(kernel_h),
    LAUNCHER(kernel_i),
    LAUNCHER(kernel_j),
    LAUNCHER(kernel_k),
    LAUNCHER(kernel_l),
    LAUNCHER(kernel_m),
    LAUNCHER(kernel_n),
    LAUNCHER(kernel_o),
    LAUNCHER(kernel_p),
    LAUNCHER(kernel_q),
    LAUNCHER(kernel_r),
    LAUNCHER(kernel_s),
    LAUNCHER(kernel_t),
    LAUNCHER(kernel_u),
    LAUNCHER(kernel_v),
    LAUNCHER(kernel_w),
    LAUNCHER(kernel_x),
};
// clang-format on
