// Kernels, known by the address of their host function, loaded at first use and launched as CUkernel handles.
#include <mutex>
#include <unordered_map>

#include "common/kernel.h"
#include "runtime/runtime.h"

using namespace sim::runtime;

namespace {

struct Registered {
  sim::KernelImage* image;
  std::atomic<CUkernel> kernel;
};

struct Registry {
  std::mutex lock;
  std::unordered_map<const void*, Registered> kernels;
};

Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

Registered* find_kernel(const void* function) {
  std::lock_guard lock(registry().lock);
  auto found = registry().kernels.find(function);
  return found == registry().kernels.end() ? nullptr : &found->second;
}

CUfunction launchable(cudaKernel_t kernel) { return reinterpret_cast<CUfunction>(kernel); }

}  // namespace

extern "C" void sim::sim_register_kernel(KernelImage* image) {
  std::lock_guard lock(registry().lock);
  registry().kernels[image->host_function].image = image;
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  Registered* registered = find_kernel(function);
  if (!registered) return note(cudaErrorInvalidDeviceFunction);
  *kernel = registered->kernel;
  if (*kernel) return cudaSuccess;
  CUlibrary library = nullptr;
  cudaError_t error =
      FORWARD(cuLibraryLoadData, 12000, &library, registered->image, nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (!error) error = FORWARD(cuLibraryGetKernel, 12000, kernel, library, "");
  registered->kernel = *kernel;
  return error;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* loaded, const void* function) {
  cudaKernel_t kernel = nullptr;
  if (cudaError_t error = cudaGetKernel(&kernel, function)) return error;
  return FORWARD(cuKernelGetFunction, 12000, loaded, kernel);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  *attributes = {};
  cudaFunction_t loaded = nullptr;
  return cudaGetFuncBySymbol(&loaded, function);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute, int) {
  cudaFunction_t loaded = nullptr;
  return cudaGetFuncBySymbol(&loaded, function);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  cudaKernel_t kernel = nullptr;
  if (cudaError_t error = cudaGetKernel(&kernel, function)) return error;
  return FORWARD(cuLaunchKernel, 4000, launchable(kernel), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                 shared_bytes, stream, arguments, nullptr);
}
PER_THREAD_TWIN(cudaLaunchKernel, _ptsz)

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  cudaKernel_t kernel = nullptr;
  if (cudaError_t error = cudaGetKernel(&kernel, function)) return error;
  return FORWARD(cuLaunchCooperativeKernel, 9000, launchable(kernel), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                 shared_bytes, stream, arguments);
}
PER_THREAD_TWIN(cudaLaunchCooperativeKernel, _ptsz)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute));
  cudaKernel_t kernel = nullptr;
  if (cudaError_t error = cudaGetKernel(&kernel, function)) return error;
  const dim3 grid = config->gridDim, block = config->blockDim;
  CUlaunchConfig converted{grid.x, grid.y, grid.z, block.x, block.y, block.z};
  converted.sharedMemBytes = config->dynamicSmemBytes;
  converted.hStream = config->stream;
  converted.attrs = reinterpret_cast<CUlaunchAttribute*>(config->attrs);
  converted.numAttrs = config->numAttrs;
  return FORWARD(cuLaunchKernelEx, 11060, &converted, launchable(kernel), arguments, nullptr);
}
PER_THREAD_TWIN(cudaLaunchKernelExC, _ptsz)

namespace {

cudaError_t convert(const cudaKernelNodeParams& launch, CUDA_KERNEL_NODE_PARAMS& converted) {
  const dim3 grid = launch.gridDim, block = launch.blockDim;
  converted = {
      nullptr,     grid.x, grid.y, grid.z, block.x, block.y, block.z, launch.sharedMemBytes, launch.kernelParams,
      launch.extra};
  return cudaGetFuncBySymbol(&converted.func, launch.func);
}

}  // namespace

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                                   size_t count, const cudaKernelNodeParams* launch) {
  CUDA_KERNEL_NODE_PARAMS converted{};
  if (cudaError_t error = convert(*launch, converted)) return error;
  return FORWARD(cuGraphAddKernelNode, 12000, node, graph, dependencies, count, &converted);
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* launch) {
  CUDA_KERNEL_NODE_PARAMS converted{};
  if (cudaError_t error = convert(*launch, converted)) return error;
  return FORWARD(cuGraphExecKernelNodeSetParams, 12000, executable, node, &converted);
}
