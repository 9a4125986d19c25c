// How the simulated runtime reaches the driver: like the real one, by dlopen, one dlsym and cuGetProcAddress.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <atomic>

#include "common/export.h"

namespace sim::runtime {

extern thread_local bool per_thread_default;

void* driver_entry(const char* name, int version);
cudaError_t initialize();
// Makes the thread's device's primary context current, unless a context is current already.
cudaError_t bind_context();
// Keeps a failure for cudaGetLastError.
cudaError_t note(int result);

template <class Function>
Function cached_entry(std::atomic<void*> (&cache)[2], const char* name, int version) {
  std::atomic<void*>& entry = cache[per_thread_default];
  if (!entry) entry = driver_entry(name, version);
  return reinterpret_cast<Function>(entry.load());
}

#define DRIVER_ENTRY(Function, name, version)                          \
  [] {                                                                 \
    static std::atomic<void*> cache[2];                                \
    return sim::runtime::cached_entry<Function>(cache, name, version); \
  }()
// The driver's function; the runtime must have been initialized.
#define DRIVER(name, version) DRIVER_ENTRY(PFN_##name##_v##version, #name, version)
// Calls it in the thread's context.
#define FORWARD(name, version, ...)                              \
  sim::runtime::note(sim::runtime::bind_context() != cudaSuccess \
                         ? int{sim::runtime::bind_context()}     \
                         : int{DRIVER_ENTRY(PFN_##name##_v##version, #name, version)(__VA_ARGS__)})

template <auto function>
struct PerThread;
template <class... Arguments, cudaError_t (*function)(Arguments...)>
struct PerThread<function> {
  static cudaError_t call(Arguments... arguments) {
    per_thread_default = true;
    const cudaError_t result = function(arguments...);
    per_thread_default = false;
    return result;
  }
};
// Exports the form of a call for which stream 0 is the thread's own stream.
#define PER_THREAD_TWIN(name, suffix) SIM_EXPORT_AS(name##suffix, &sim::runtime::PerThread<name>::call)

inline CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace sim::runtime
