// The driver calls that the shim makes for itself. They bypass every hook and leave the runtime's last error alone.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace ncclguard::loader {

// cuda.h turns each name into the symbol of its current signature, for the member and for the lookup alike.
#define NCCLGUARD_DRIVER_CALLS(X)           \
  X(cuCtxGetCurrent)                        \
  X(cuCtxGetDevice)                         \
  X(cuCtxGetStreamPriorityRange)            \
  X(cuCtxPopCurrent)                        \
  X(cuCtxPushCurrent)                       \
  X(cuDeviceGetAttribute)                   \
  X(cuDeviceGetName)                        \
  X(cuDeviceGetPCIBusId)                    \
  X(cuDeviceGetUuid)                        \
  X(cuDevicePrimaryCtxGetState)             \
  X(cuDevicePrimaryCtxRelease)              \
  X(cuDevicePrimaryCtxRetain)               \
  X(cuDriverGetVersion)                     \
  X(cuEventCreate)                          \
  X(cuEventDestroy)                         \
  X(cuEventQuery)                           \
  X(cuEventRecord)                          \
  X(cuGetErrorString)                       \
  X(cuGraphChildGraphNodeGetGraph)          \
  X(cuGraphClone)                           \
  X(cuGraphDestroy)                         \
  X(cuGraphDestroyNode)                     \
  X(cuGraphExecDestroy)                     \
  X(cuGraphInstantiateWithFlags)            \
  X(cuGraphKernelNodeGetAttribute)          \
  X(cuGraphKernelNodeSetAttribute)          \
  X(cuGraphNodeFindInClone)                 \
  X(cuGraphNodeSetEnabled)                  \
  X(cuGraphGetNodes)                        \
  X(cuGraphNodeGetType)                     \
  X(cuIpcGetMemHandle)                      \
  X(cuLaunchKernelEx)                       \
  X(cuMemAlloc)                             \
  X(cuMemCreate)                            \
  X(cuMemExportToShareableHandle)           \
  X(cuMemFree)                              \
  X(cuMemGetAddressRange)                   \
  X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemGetInfo)                           \
  X(cuMemHostGetDevicePointer)              \
  X(cuMemHostRegister)                      \
  X(cuMemRelease)                           \
  X(cuMemRetainAllocationHandle)            \
  X(cuMemcpyDtoDAsync)                      \
  X(cuMemsetD32Async)                       \
  X(cuMemsetD8Async)                        \
  X(cuModuleGetFunction)                    \
  X(cuModuleLoadData)                       \
  X(cuStreamCreate)                         \
  X(cuStreamGetCtx)                         \
  X(cuStreamGetFlags)                       \
  X(cuStreamGetPriority)                    \
  X(cuStreamIsCapturing)                    \
  X(cuStreamQuery)                          \
  X(cuStreamSynchronize)                    \
  X(cuStreamWaitEvent)                      \
  X(cuStreamWriteValue64)                   \
  X(cuThreadExchangeStreamCaptureMode)

struct Driver {
#define NCCLGUARD_MEMBER(name) decltype(&::name) name;
  NCCLGUARD_DRIVER_CALLS(NCCLGUARD_MEMBER)
#undef NCCLGUARD_MEMBER
  CUresult (*capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**, size_t*);

  // The first forms of these calls, which every driver has. They take the start of CUDA_KERNEL_NODE_PARAMS.
  CUresult (*add_kernel_node)(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, const CUDA_KERNEL_NODE_PARAMS*);
  CUresult (*add_edges)(CUgraph, const CUgraphNode*, const CUgraphNode*, size_t);
  CUresult (*plain_dependencies)(CUgraphNode, CUgraphNode*, size_t*);
  // Its second form, where the driver has that.
  CUresult (*kernel_node)(CUgraphNode, CUDA_KERNEL_NODE_PARAMS*);
  decltype(&::cuGraphNodeGetDependencies) dependencies;  // null before 12.3
  decltype(&::cuKernelGetFunction) function_of;          // null before 12.0

  // Null in drivers before 12.3 or 12.4. In each pair the first takes a CUfunction, the second a CUkernel.
  CUresult (*name_of[2])(const char**, void*);
  CUresult (*parameter_of[2])(void*, size_t, size_t*, size_t*);
  CUresult (*context_of_green)(CUcontext*, void*);
  decltype(&::cuCoredumpGetAttribute) core_dump_setting;  // null before 12.1

  void* library;
  bool simulated;
  int (*simulated_ioctl)(int, unsigned long, ...);  // stands in for the kernel driver
};

inline constexpr const char* kDriverLibrary = "libcuda.so.1";

// Null until the job has loaded the driver, and for a driver that lacks one of the calls above.
const Driver* find_driver();

inline Driver g_driver;

// Only after find_driver has succeeded.
inline const Driver& driver() { return g_driver; }

// Lets this thread allocate and query while another captures in global mode.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Makes a context current for a scope. Null leaves the current one.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context);
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  bool pushed_ = false;
};

}  // namespace ncclguard::loader
