// What a graph holds, as the driver tells it.
#pragma once

#include <cuda.h>

#include <optional>
#include <vector>

#include "progress/graph_sources.h"

namespace ncclguard::graph {

inline constexpr uint32_t kNone = UINT32_MAX;

// One of the driver's nodes, in the graph itself or in a child graph.
struct Step {
  CUgraphNode handle = nullptr;
  uint32_t parent = kNone;    // the step of its child graph
  uint32_t position = kNone;  // of the recorded node that it belongs to, or that is the last of its child graph
  bool is_kernel = false;
  int priority = 0;
};

struct Links {
  // The steps at a recorded node's two ends, where a mark can be tied to them. A collective's take in its guard
  // kernels.
  uint32_t first = kNone;
  uint32_t last = kNone;
  uint32_t after[2]{};  // 1 + the positions of the last nodes that it depends on, or 0
};

struct Outline {
  // Two graphs that the driver can pair for an update have their steps in the same order, however they were made.
  std::vector<Step> steps;
  std::vector<progress::GraphNode> nodes;  // by position
  std::vector<Links> links;                // by position
  progress::Context* context = nullptr;    // that of its first kernel
  bool spans_contexts = false;
  bool has_memory_nodes = false;  // the driver neither clones such a graph nor removes a node from it
  bool clonable = true;           // false with conditional nodes too, and with nodes that a kernel can update
};

// As format::GraphNode has it.
inline uint8_t distance_back(uint32_t position, uint32_t earlier) {
  return earlier < position && position - earlier <= UINT8_MAX ? position - earlier : 0;
}

// Empty where the driver refuses a question.
std::optional<Outline> read_outline(CUgraph graph, progress::GraphSource& source);

progress::GraphNode describe_kernel(const CUDA_KERNEL_NODE_PARAMS& launch, progress::Context& context);

}  // namespace ncclguard::graph
