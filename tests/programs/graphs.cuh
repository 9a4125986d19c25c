// For programs that build and edit graphs.
#pragma once

#include <vector>

#include "cases.cuh"

using Nodes = std::vector<cudaGraphNode_t>;

__global__ void add(int* values, size_t index) { atomicAdd(values + index, 1); }

// A kernel's node, for a kernel that takes a buffer and an index.
class KernelNode {
 public:
  KernelNode(void (*kernel)(int*, size_t), int* values, size_t index, unsigned blocks = 1, unsigned threads = 1)
      : values_(values), index_(index), launch_{reinterpret_cast<void*>(kernel), blocks, threads, 0, arguments_} {}
  KernelNode(const KernelNode&) = delete;

  const cudaKernelNodeParams* launch() const { return &launch_; }

 private:
  int* values_;
  size_t index_;
  void* arguments_[2]{&values_, &index_};
  cudaKernelNodeParams launch_;
};

inline cudaGraph_t new_graph() {
  cudaGraph_t graph = nullptr;
  CHECK(cudaGraphCreate(&graph, 0));
  return graph;
}

inline cudaGraphNode_t add_node(cudaGraph_t graph, const Nodes& after, const KernelNode& kernel) {
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), kernel.launch()));  // [add_node]
  return node;
}

inline cudaGraphNode_t add_child(cudaGraph_t graph, const Nodes& after, cudaGraph_t child) {
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child));  // [add_child]
  CHECK(cudaGraphDestroy(child));
  return node;
}

inline Nodes nodes_of(cudaGraph_t graph) {
  size_t count = 0;
  CHECK(cudaGraphGetNodes(graph, nullptr, &count));
  Nodes nodes(count);
  CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

// Unlike `instantiate`, it keeps the graph.
inline cudaGraphExec_t executable_of(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  return executable;
}

inline void add_times(int count, int* values, cudaStream_t stream) {
  for (int i = 0; i < count; ++i) add<<<1, 1, 0, stream>>>(values, 0);
}

inline cudaGraph_t chain(int count, int* values, cudaStream_t stream) {
  return capture(stream, cudaStreamCaptureModeGlobal, [&] { add_times(count, values, stream); });
}
