// Declares each entry point's implementation with the parameters that the toolkit gives that version of the call.
// An implementation returns nothing, and throws its error.
#pragma once

#include <cudaTypedefs.h>

#include "driver/state.h"

namespace sim::api {

// Signatures that the toolkit's header lacks.
using PFN_cuGraphAddKernelNode_v10000 = CUresult (*)(CUgraphNode*, CUgraph, const CUgraphNode*, size_t,
                                                     const CUDA_KERNEL_NODE_PARAMS_v1*);
using PFN_cuStreamBeginRecaptureToGraph_v13030 = CUresult (*)(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);

template <class Pointer>
struct Implementation;
template <class... Arguments>
struct Implementation<CUresult (*)(Arguments...)> {
  using Type = void(Arguments...);
};

#define ENTRY(name, version, symbol, function) Implementation<PFN_##name##_v##version>::Type function;
#define TWIN(name, version, symbol, function, suffix) Implementation<PFN_##name##_v##version>::Type function;
#include "driver/entries.def"
#undef ENTRY
#undef TWIN

// Not being ready is too common an answer to throw.
extern thread_local bool not_ready;

}  // namespace sim::api
