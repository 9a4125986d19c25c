// The calls that nvcc's own output makes. Its kernels are GPU code, so here each keeps its name and does nothing.
#include <vector>

#include "common/kernel.h"
#include "runtime/runtime.h"

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A kernel's argument may itself launch one.
thread_local std::vector<Configuration> configurations;

void do_nothing(const sim::KernelCall&, sim::Execution&) {}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc chose these names
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void**, const char* host_function, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
  sim::sim_register_kernel(new sim::KernelImage{host_function, name, {}, do_nothing});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  const Configuration newest = configurations.back();
  configurations.pop_back();
  *grid = newest.grid;
  *block = newest.block;
  *shared_bytes = newest.shared_bytes;
  *stream = newest.stream;
  return cudaSuccess;
}

// The handle is only ever passed on to the call below.
cudaError_t __cudaGetKernel(const void** handle, const void* host_function) {
  *handle = host_function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}
}
// NOLINTEND(bugprone-reserved-identifier)
