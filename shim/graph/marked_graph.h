// One of the job's graphs with marks added, for as long as the driver needs to see them.
#pragma once

#include <cuda.h>

#include <span>
#include <vector>

#include "graph/mark_plan.h"

namespace ncclguard::graph {

// The marks go into a clone. Where the driver makes none, they go into the job's own graph and out again.
class MarkedGraph {
 public:
  MarkedGraph(CUgraph graph, const Outline& outline, bool may_clone);
  MarkedGraph(const MarkedGraph&) = delete;
  MarkedGraph& operator=(const MarkedGraph&) = delete;
  ~MarkedGraph();

  [[nodiscard]] CUgraph handle() const { return handle_; }
  [[nodiscard]] bool is_clone() const { return is_clone_; }
  [[nodiscard]] CUgraphNode node_of(uint32_t step) const { return steps_[step]; }
  [[nodiscard]] std::span<const CUgraphNode> marks() const { return marks_; }
  // The job's node for one of this graph's, or null.
  [[nodiscard]] CUgraphNode original_of(CUgraphNode node, const Outline& outline) const;

  // `urgent` is the priority of the urgent ones.
  bool add_marks(std::span<const Mark> marks, const Outline& outline, const progress::Graph& record, int urgent);
  void abandon() { handle_ = nullptr; }  // it is then left as it is
  // Only for a clone.
  bool reset_priorities(const Outline& outline);

 private:
  bool clone(const Outline& outline);

  CUgraph handle_;
  bool is_clone_ = false;
  std::vector<CUgraphNode> steps_;
  std::vector<CUgraphNode> marks_;
};

}  // namespace ncclguard::graph
