// Capturing and building graphs.
#pragma once

#include <cuda.h>

#include "hooks/checked.h"

namespace ncclguard::hooks {

int open_capture(Call& call, CUstream stream, bool extends);
int begin_capture(Call& call, CUstream stream, auto...) { return open_capture(call, stream, false); }
int begin_capture_into(Call& call, CUstream stream, auto...) { return open_capture(call, stream, true); }
int end_capture(Call& call, CUstream stream, const CUgraph* graph);

int create_graph(Call& call, const CUgraph* graph, unsigned flags);
int clone_graph(Call& call, const CUgraph* clone, CUgraph graph);
int note_node(Call& call, const CUgraphNode* node, CUgraph graph);
int add_node(Call& call, const CUgraphNode* node, CUgraph graph, auto...) { return note_node(call, node, graph); }
int destroy_graph(Call& call, CUgraph graph);

int create_stream(Call& call, const CUstream* stream, unsigned flags, int priority);
inline int create_green_stream(Call& call, const CUstream* stream, void* /*green*/, unsigned flags, int priority) {
  return create_stream(call, stream, flags, priority);
}

}  // namespace ncclguard::hooks
