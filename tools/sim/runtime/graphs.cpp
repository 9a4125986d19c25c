// Capture and graphs. The runtime's enums and result structs have the layout of the driver's.
#include "runtime/runtime.h"

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  if (cudaError_t error = sim::runtime::initialize()) return error;
  return sim::runtime::note(
      DRIVER(cuThreadExchangeStreamCaptureMode, 10010)(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return FORWARD(cuStreamBeginCapture, 10010, stream, CUstreamCaptureMode(mode));
}
PER_THREAD_TWIN(cudaStreamBeginCapture, _ptsz)

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return FORWARD(cuStreamEndCapture, 10000, stream, graph);
}
PER_THREAD_TWIN(cudaStreamEndCapture, _ptsz)

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return FORWARD(cuStreamIsCapturing, 10000, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
}
PER_THREAD_TWIN(cudaStreamIsCapturing, _ptsz)

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  return FORWARD(cuStreamGetCaptureInfo, 12030, stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
                 reinterpret_cast<cuuint64_t*>(id), graph, nodes, reinterpret_cast<const CUgraphEdgeData**>(edges),
                 count);
}
PER_THREAD_TWIN(cudaStreamGetCaptureInfo, _ptsz)

cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) { return FORWARD(cuGraphClone, 10000, clone, graph); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return FORWARD(cuGraphDestroy, 10000, graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return FORWARD(cuGraphExecDestroy, 10000, executable); }

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return FORWARD(cuGraphGetNodes, 10000, graph, nodes, count);
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) { return FORWARD(cuGraphCreate, 10000, graph, flags); }

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                                       size_t count, cudaGraph_t child) {
  return FORWARD(cuGraphAddChildGraphNode, 10000, node, graph, dependencies, count, child);
}

cudaError_t cudaGraphChildGraphNodeGetGraph(cudaGraphNode_t node, cudaGraph_t* child) {
  return FORWARD(cuGraphChildGraphNodeGetGraph, 10000, node, child);
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes, cudaGraphEdgeData* edges,
                                         size_t* count) {
  return FORWARD(cuGraphNodeGetDependencies, 12030, node, nodes, reinterpret_cast<CUgraphEdgeData*>(edges), count);
}

cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node, unsigned enabled) {
  return FORWARD(cuGraphNodeSetEnabled, 11060, executable, node, enabled);
}

cudaError_t cudaGraphNodeGetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node, unsigned* enabled) {
  return FORWARD(cuGraphNodeGetEnabled, 11060, executable, node, enabled);
}

cudaError_t cudaGraphExecGetFlags(cudaGraphExec_t executable, unsigned long long* flags) {
  return FORWARD(cuGraphExecGetFlags, 12000, executable, reinterpret_cast<cuuint64_t*>(flags));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return FORWARD(cuGraphInstantiateWithFlags, 11040, executable, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* outcome) {
  return FORWARD(cuGraphExecUpdate, 12000, executable, graph, reinterpret_cast<CUgraphExecUpdateResultInfo*>(outcome));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return FORWARD(cuGraphLaunch, 10000, executable, stream);
}
PER_THREAD_TWIN(cudaGraphLaunch, _ptsz)

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* pointer, cudaHostFn_t destroy, unsigned references,
                                 unsigned flags) {
  return FORWARD(cuUserObjectCreate, 11030, object, pointer, destroy, references, flags);
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags) {
  return FORWARD(cuGraphRetainUserObject, 11030, graph, object, count, flags);
}
