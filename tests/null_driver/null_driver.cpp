// A driver that takes no time, so that what is left of a call is the shim's. These are the calls that must answer.
#include <cuda.h>
#include <cuda_runtime_api.h>

namespace {

char g_object;

template <class Handle>
CUresult give(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&g_object);
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context); }
CUresult cuStreamGetCtx(CUstream /*stream*/, CUcontext* context) { return give(context); }
CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return give(stream); }
CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return give(event); }
CUresult cuMemAlloc(CUdeviceptr* memory, size_t /*bytes*/) { return give(memory); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* memory, void* /*host*/, unsigned /*flags*/) { return give(memory); }
CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule /*module*/, const char* /*name*/) { return give(kernel); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// Like the real runtime's, this passes through the shim a second time on its way to the driver.
cudaError_t cudaEventQuery(cudaEvent_t event) { return static_cast<cudaError_t>(cuEventQuery(event)); }
