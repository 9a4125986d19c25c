// Capturing, instantiating and replaying graphs.
#pragma once

#include <cuda.h>

#include "hooks/checked.h"

namespace ncclguard::hooks {

int open_capture(Call& call, CUstream stream, bool extends);
int begin_capture(Call& call, CUstream stream, auto...) { return open_capture(call, stream, false); }
int begin_capture_into(Call& call, CUstream stream, auto...) { return open_capture(call, stream, true); }
int end_capture(Call& call, CUstream stream, const CUgraph* graph);

int instantiate(Call& call, const CUgraphExec* executable, CUgraph graph, auto...) {
  const int result = call();
  if (result == CUDA_SUCCESS) progress::graph_instantiated(*executable, graph);
  return checked(call, result);
}

int update_executable(Call& call, CUgraphExec executable, CUgraph graph, auto...) {
  return instantiate(call, &executable, graph);
}

int replay(Call& call, CUgraphExec executable, CUstream stream);
int destroy_graph(Call& call, const void* graph_or_executable);

}  // namespace ncclguard::hooks
