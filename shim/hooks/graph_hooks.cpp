#include "hooks/graph_hooks.h"

#include "callsite/callsite.h"
#include "graph/executables.h"
#include "loader/heap.h"

namespace ncclguard::hooks {

int open_capture(Call& call, CUstream stream, bool extends) {
  // This sets the context up, which is best done before the capture forbids it.
  const progress::Target target = progress::locate(stream, call.per_thread());
  const int result = call();
  if (result == CUDA_SUCCESS && target.context != nullptr) {
    progress::capture_began(*target.context, target.handle, extends);
  }
  return checked(call, result);
}

int end_capture(Call& call, CUstream stream, const CUgraph* graph) {
  const int result = call();
  if (!progress::locate(stream, call.per_thread()).capturing) {
    progress::capture_ended(progress::explicit_stream(stream, call.per_thread()),
                            result == CUDA_SUCCESS && graph != nullptr ? *graph : nullptr);
  }
  return checked(call, result);
}

// It may have the handle of a child graph or a conditional's body, which end without a call.
int create_graph(Call& call, const CUgraph* graph, unsigned /*flags*/) {
  const int result = call();
  if (result == CUDA_SUCCESS) progress::graph_destroyed(*graph);
  return checked(call, result);
}

int clone_graph(Call& call, const CUgraph* clone, CUgraph graph) {
  const int result = create_graph(call, clone, 0);
  if (const auto source = result == CUDA_SUCCESS ? progress::known_source(graph) : nullptr) {
    source->copy_to_clone(*progress::source_of(*clone, source->context()), *clone);
  }
  return result;
}

int note_node(Call& call, const CUgraphNode* node, CUgraph graph) {
  const int result = call();
  if (progress::Context* context = result == CUDA_SUCCESS ? progress::current_context() : nullptr) {
    loader::if_memory_allows([&] { progress::source_of(graph, *context)->node_added(*node, callsite::here(0)); });
  }
  return checked(call, result);
}

int destroy_graph(Call& call, CUgraph graph) {
  graph::source_destroyed(graph);
  progress::graph_destroyed(graph);
  return call();
}

int create_stream(Call& call, const CUstream* /*stream*/, unsigned /*flags*/, int priority) {
  if (priority < 0) graph::stream_has_priority();
  return call();
}

}  // namespace ncclguard::hooks
