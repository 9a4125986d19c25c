#include <cudaTypedefs.h>

#include "hooks/context_hooks.h"
#include "hooks/executable_hooks.h"
#include "hooks/graph_hooks.h"
#include "hooks/launch_hooks.h"
#include "hooks/memory_hooks.h"
#include "hooks/resolvers.h"
#include "hooks/spared_calls.h"
#include "hooks/stream_op_hooks.h"
#include "hooks/transfer_hooks.h"
#include "hooks/unwatched.h"
#include "hooks/wait_hooks.h"
#include "hooks/wrapper.h"

namespace ncclguard::hooks {

// Signatures that some supported toolkits' headers lack. The job's runtime may be older or newer than those headers.
using PFN_cuGetProcAddress_v11030 = CUresult (*)(const char*, void**, int, cuuint64_t);
using PFN_cuCtxSynchronize_v13000 = CUresult (*)(CUcontext);
using PFN_cuGreenCtxDestroy_v12040 = CUresult (*)(void*);
using PFN_cuDevicePrimaryCtxRelease_v7000 = CUresult (*)(CUdevice);
using PFN_cuDevicePrimaryCtxReset_v7000 = CUresult (*)(CUdevice);
using PFN_cuGraphInstantiate_v11000 = CUresult (*)(CUgraphExec*, CUgraph, CUgraphNode*, char*, size_t);
using PFN_cuGraphExecUpdate_v10020 = CUresult (*)(CUgraphExec, CUgraph, CUgraphNode*, void*);
using PFN_cuGraphExecGetId_v13010 = CUresult (*)(CUgraphExec, unsigned int*);
using PFN_cuGraphExecKernelNodeSetParams_v10010 = CUresult (*)(CUgraphExec, CUgraphNode, const void*);
using PFN_cuGraphAddKernelNode_v10000 = CUresult (*)(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, const void*);
using PFN_cuGraphAddNode_v12020 = CUresult (*)(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, void*);
using PFN_cuGraphAddNode_v13040 = CUresult (*)(CUgraphNode*, CUgraph, const CUgraphNode*, const void*, size_t, void*);
using PFN_cuGreenCtxStreamCreate_v12050 = CUresult (*)(CUstream*, void*, unsigned int, int);
using PFN_cuStreamBeginCaptureToGraph_v12030 = CUresult (*)(CUstream, CUgraph, const CUgraphNode*, const void*, size_t,
                                                            CUstreamCaptureMode);
using PFN_cuMemcpyBatchAsync_v12080 = CUresult (*)(void*, void*, size_t*, size_t, void*, size_t*, size_t, size_t*,
                                                   CUstream);
using PFN_cuMemcpyBatchAsync_v13000 = CUresult (*)(void*, void*, size_t*, size_t, void*, size_t*, size_t, CUstream);
using PFN_cuMemcpy3DBatchAsync_v12080 = CUresult (*)(size_t, void*, size_t*, unsigned long long, CUstream);
using PFN_cuMemcpy3DBatchAsync_v13000 = CUresult (*)(size_t, void*, unsigned long long, CUstream);
using PFN_cuMemcpyWithAttributesAsync_v13020 = CUresult (*)(CUdeviceptr, CUdeviceptr, size_t, void*, CUstream);
using PFN_cuMemcpy3DWithAttributesAsync_v13020 = CUresult (*)(void*, unsigned long long, CUstream);
using PFN_cuFabricCpyBatchAsync_v13050 = CUresult (*)(size_t, void*, unsigned long long, CUstream);
using PFN_cuLaunchHostFunc_v13010 = CUresult (*)(CUstream, CUhostFn, void*, unsigned int);
using PFN_cuStreamBeginCaptureToCig_v13010 = CUresult (*)(CUstream, void*);
using PFN_cuStreamBeginRecaptureToGraph_v13030 = CUresult (*)(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);

// cuda.h makes macros of many names, so each is quoted or pasted before it is passed on.
#define DRIVER_HOOK(row, symbol, name, gate, per_thread, handler, type) \
  NCCLGUARD_DEFINE_HOOK(row, symbol, name, "libcuda.", CUDA_ERROR_NOT_FOUND, gate, per_thread, handler, type)
#define HOOK(symbol, name, since, gate, handler) \
  DRIVER_HOOK(hook_##symbol, #symbol, #name, gate, false, handler, PFN_##name##_v##since)
#define STREAM_HOOK(symbol, suffix, name, since, gate, handler)                           \
  DRIVER_HOOK(hook_##symbol, #symbol, #name, gate, false, handler, PFN_##name##_v##since) \
  DRIVER_HOOK(hook_##symbol##suffix, #symbol #suffix, #name, gate, true, handler, PFN_##name##_v##since)
// The runtime's events and error codes are the driver's.
#define RUNTIME_HOOK(symbol, name, since, gate, handler)                                                          \
  NCCLGUARD_DEFINE_HOOK(hook_##symbol, #symbol, #symbol, "libcudart", CUDA_ERROR_NOT_FOUND, gate, false, handler, \
                        PFN_##name##_v##since)
#define PASS(name)
#include "hooks/cuda.def"
#undef HOOK
#undef STREAM_HOOK
#undef RUNTIME_HOOK

std::span<const Hook> cuda_hooks() {
#define HOOK(symbol, name, since, gate, handler) \
  {#symbol, #name, since, DefaultStream::kNone, Wrapper<hook_##symbol>::wrap, hook_##symbol::kFamily},
#define STREAM_HOOK(symbol, suffix, name, since, gate, handler)                                          \
  {#symbol, #name, since, DefaultStream::kLegacy, Wrapper<hook_##symbol>::wrap, hook_##symbol::kFamily}, \
      {#symbol #suffix,                                                                                  \
       #name,                                                                                            \
       since,                                                                                            \
       DefaultStream::kPerThread,                                                                        \
       Wrapper<hook_##symbol##suffix>::wrap,                                                             \
       hook_##symbol##suffix::kFamily},
#define RUNTIME_HOOK(symbol, name, since, gate, handler) \
  {#symbol, #symbol, 0, DefaultStream::kNone, Wrapper<hook_##symbol>::wrap, hook_##symbol::kFamily},
  static constexpr Hook kHooks[] = {
#include "hooks/cuda.def"
  };
  return kHooks;
}

}  // namespace ncclguard::hooks
