// What translate.py turns `kernel<<<configuration>>>(arguments)` and kernel definitions into. As with nvcc, the
// configuration is set aside, and calling the kernel on the host runs a stub that launches it.
#pragma once

#include <cuda_runtime_api.h>

#include <utility>

#include "device/threads.h"

#define SIM_UNCHECKED __attribute__((no_sanitize_address))

namespace sim::device {

struct Configuration {
  uint3 grid;
  uint3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};
inline thread_local Configuration configuration;

inline bool configure(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  configuration = {grid, block, shared_bytes, stream};
  return false;
}

template <auto function>
struct Kernel;

template <class... Types, void (*function)(Types...)>
struct Kernel<function> {
  template <size_t... indices>
  SIM_UNCHECKED static void call(const KernelCall& launch, std::index_sequence<indices...>) {
    function(*static_cast<const Types*>(argument_at(launch, indices))...);
  }

  SIM_UNCHECKED static void thread_body(const KernelCall& launch) { call(launch, std::index_sequence_for<Types...>{}); }

  static KernelImage* enroll() {
    auto* made = new KernelImage{reinterpret_cast<const void*>(function),
                                 {},
                                 parameters_of<Types...>(),
                                 [](const KernelCall& launch, Execution& run) { run_grid(launch, run, thread_body); }};
    sim_register_kernel(made);
    return made;
  }

  static inline KernelImage* const image = enroll();
};

}  // namespace sim::device

// The kernels that are built into the driver have no runtime, and nothing launches them from source.
#ifdef SIM_WITHOUT_RUNTIME
template <auto function, class... Types>
void __device_stub__launch(Types...) {
  (void)sim::device::Kernel<function>::image->host_function;
  __builtin_trap();
}
#else
template <auto function, class... Types>
__attribute__((noinline)) void __device_stub__launch(Types... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  const sim::device::Configuration& launch = sim::device::configuration;
  cudaLaunchKernel(sim::device::Kernel<function>::image->host_function, launch.grid, launch.block, pointers,
                   launch.shared_bytes, launch.stream);
}
#endif
