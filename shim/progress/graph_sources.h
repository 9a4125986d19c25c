// The job's graphs before they are instantiated. The driver knows their nodes, but not where those came from.
#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "progress/graphs.h"

namespace ncclguard::progress {

struct NodeOrigin {
  format::Site site = 0;
  // The rest is known for captured nodes alone.
  format::Text call = 0;  // of a copy or memset
  std::array<uint64_t, 2> addresses{};
  uint32_t collective = 0;  // how many groups of collectives had been captured before it
  bool is_guard = false;
};

// Lives as long as the job holds the graph.
class GraphSource {
 public:
  explicit GraphSource(Context& context) : context_(context) {}

  [[nodiscard]] Context& context() const { return context_; }
  // Whether a stream of another context joined its capture.
  [[nodiscard]] bool spans_contexts() const { return spans_contexts_; }

  // These follow the call that gave the stream its newest node.
  void captured(CUstream stream, const format::Launch& launch);
  void captured_guard(CUstream stream, format::Site collective);
  void node_added(CUgraphNode node, format::Site site);
  void on_replay(ReplayCallback callback);
  void copy_to_clone(GraphSource& clone, CUgraph clone_handle);

  [[nodiscard]] NodeOrigin origin_of(CUgraphNode node);
  [[nodiscard]] std::vector<ReplayCallback> callbacks();

  // A captured graph has a record even if it is never instantiated, since it can hold up a communicator's end.
  void open_record();
  // That record at the first call, and then new ones. The newest lives at least as long as this does.
  std::shared_ptr<Graph> take_record(Context& context);

  std::atomic<CUstream> first_stream{nullptr};  // the stream on which its newest capture began

 private:
  void add(CUgraphNode node, NodeOrigin origin);

  Context& context_;
  std::atomic<bool> spans_contexts_{false};
  std::mutex mutex_;
  std::unordered_map<CUgraphNode, NodeOrigin> origins_;
  uint32_t collectives_ = 0;
  std::vector<ReplayCallback> callbacks_;
  std::shared_ptr<Graph> record_;
  bool record_taken_ = false;
};

// The graph that a stream is capturing into, or null.
std::shared_ptr<GraphSource> graph_captured_by(CUstream stream);
bool any_capture_open();

std::shared_ptr<GraphSource> known_source(CUgraph graph);
std::shared_ptr<GraphSource> source_of(CUgraph graph, Context& context);  // makes one for a graph that has none

// These follow the driver calls of the same names. Streams are explicit. A capture that `extends` adds to the nodes
// that its graph already has.
void capture_began(Context& context, CUstream origin, bool extends);
void capture_ended(CUstream origin, CUgraph graph);  // null where the capture failed
void graph_destroyed(CUgraph graph);
void graphs_destroyed(const Context& context);

}  // namespace ncclguard::progress
