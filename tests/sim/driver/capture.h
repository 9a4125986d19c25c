// Stream capture and the graphs that it makes.
#pragma once

#include "driver/state.h"

namespace sim {

struct Node {
  Operation operation;
  std::vector<size_t> dependencies;  // earlier nodes
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};
using Graphs = Handles<CUgraph, Graph>;

// A handle holds the node's index and, where it was listed from its graph, whether it is a kernel.
inline CUgraphNode node_handle(size_t index, bool kernel = false) {
  return reinterpret_cast<CUgraphNode>((index + 1) * 2 + (kernel ? 1 : 0));
}
inline size_t node_index(CUgraphNode handle) { return reinterpret_cast<size_t>(handle) / 2 - 1; }
inline bool is_kernel(CUgraphNode handle) { return reinterpret_cast<size_t>(handle) % 2 != 0; }

struct Capture {
  cuuint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  std::shared_ptr<Graph> graph;
  std::vector<StreamPtr> streams;  // the first is where it began
  bool open = true;
  bool invalidated = false;
  std::vector<CUgraphNode> answered_nodes;  // storage for cuStreamGetCaptureInfo
};

// Each of these invalidates the captures that forbid the call, and then throws.
void check_safe_for_captures();  // by the calling thread's capture mode
void check_not_capturing(const Stream& stream);
void check_not_capturing(const Context& context);
void check_legacy_use(const Stream& stream);

void capture_operation(Stream& stream, Operation operation);
void join_capture(const StreamPtr& stream, const std::shared_ptr<Capture>& capture, const std::vector<size_t>& nodes);

}  // namespace sim
