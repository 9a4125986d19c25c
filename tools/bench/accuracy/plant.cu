// One faulting kernel for a Python program to launch through ctypes.
#include "kernels.cuh"

KERNEL(extension_kernel)

static Work work{.duration_ns = 20'000, .fault_ns = 10'000, .fault_run = 1};

extern "C" int prepare_fault(int fault) {
  work.fault = static_cast<Fault>(fault);
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(extension_kernel));
  cudaMalloc(&work.runs, 2 * sizeof(unsigned));
  work.buffer = reinterpret_cast<char*>(work.runs);
  work.offset = work.fault == Fault::kMisaligned ? 1 : kWildOffset;
  cudaMemset(work.runs, 0, 2 * sizeof(unsigned));
  cudaHostAlloc(const_cast<int**>(&work.fired), sizeof(int), cudaHostAllocMapped);
  return cudaGetLastError();
}

extern "C" void launch_fault() { extension_kernel<<<4, 64>>>(work); }
