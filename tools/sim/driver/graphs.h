// Graphs and their nodes.
#pragma once

#include "driver/state.h"

namespace sim {

struct Graph;

struct Node {
  Operation operation;
  std::vector<size_t> dependencies;
  std::shared_ptr<Graph> child;
  bool removed = false;
  CUgraphNode handle = nullptr;
  CUgraphNode original = nullptr;         // in a clone
  std::vector<void*> answered_arguments;  // storage for cuGraphKernelNodeGetParams
};

// The handles of its nodes, and of its child graphs, end with it.
struct Graph {
  Graph() = default;
  Graph(const Graph& original);
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  size_t add(Node node);
  CUgraphNode handle_of(size_t node) const { return nodes[node].handle; }
  std::vector<size_t> live_nodes() const;
  bool has_memory_nodes() const;

  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};
using Graphs = Handles<CUgraph, Graph>;

Operation kernel_operation(const CUDA_KERNEL_NODE_PARAMS& launch, int priority);

}  // namespace sim
