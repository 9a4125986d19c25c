#include "graph/marked_graph.h"

#include <algorithm>
#include <array>

#include "loader/driver.h"

namespace ncclguard::graph {
namespace {

using loader::driver;

bool set_priority(CUgraphNode node, int priority) {
  CUkernelNodeAttrValue value{};
  value.priority = priority;
  return driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value) == CUDA_SUCCESS;
}

}  // namespace

MarkedGraph::MarkedGraph(CUgraph graph, const Outline& outline, bool may_clone)
    : handle_(graph), steps_(outline.steps.size()) {
  is_clone_ = may_clone && outline.clonable && clone(outline);
  if (!is_clone_) std::ranges::transform(outline.steps, steps_.begin(), &Step::handle);
}

MarkedGraph::~MarkedGraph() {
  if (handle_ == nullptr) return;
  if (is_clone_) {
    driver().cuGraphDestroy(handle_);
  } else {
    for (; !marks_.empty(); marks_.pop_back()) driver().cuGraphDestroyNode(marks_.back());
  }
}

// A child graph's step comes before those inside it.
bool MarkedGraph::clone(const Outline& outline) {
  CUgraph copy = nullptr;
  if (driver().cuGraphClone(&copy, handle_) != CUDA_SUCCESS) return false;
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = outline.steps[index];
    CUgraph holder = copy;
    if ((step.parent != kNone &&
         driver().cuGraphChildGraphNodeGetGraph(steps_[step.parent], &holder) != CUDA_SUCCESS) ||
        driver().cuGraphNodeFindInClone(&steps_[index], step.handle, holder) != CUDA_SUCCESS) {
      driver().cuGraphDestroy(copy);
      return false;
    }
  }
  handle_ = copy;
  return true;
}

CUgraphNode MarkedGraph::original_of(CUgraphNode node, const Outline& outline) const {
  const auto found = std::ranges::find(steps_, node);
  return found != steps_.end() ? outline.steps[found - steps_.begin()].handle : nullptr;
}

bool MarkedGraph::add_marks(std::span<const Mark> marks, const Outline& outline, const progress::Graph& record,
                            int urgent) {
  const progress::Context& context = record.context();
  // A graph without a slot in the journal must still have the marks that an update expects.
  const progress::GraphWords* words = record.words() != nullptr ? record.words() : context.spare_graph_words();
  progress::MarkArguments arguments{.host = context.marks.device(words),
                                    .device = context.graph_counters + (words - context.graph_words(0)) * sizeof *words,
                                    .graph = record.id()};
  void* parameter = &arguments;
  const loader::CurrentContext current(context.handle);
  marks_.reserve(marks.size());
  for (const Mark& mark : marks) {
    arguments.lane = mark.lane;
    arguments.passed = outline.steps[mark.follows].position + 1;
    arguments.roles = mark.roles;
    const CUDA_KERNEL_NODE_PARAMS launch{
        mark.roles != 0 ? context.mark_end : context.mark, 1, 1, 1, 1, 1, 1, 0, &parameter};
    const bool chained = !marks_.empty() && marks[marks_.size() - 1].lane == mark.lane;
    const std::array needs{steps_[mark.follows], chained ? marks_.back() : nullptr};
    CUgraphNode node = nullptr;
    if (driver().add_kernel_node(&node, handle_, needs.data(), chained ? 2 : 1, &launch) != CUDA_SUCCESS) return false;
    marks_.push_back(node);
    if (mark.urgent && !set_priority(node, urgent)) return false;
    if (mark.precedes != kNone && driver().add_edges(handle_, &node, &steps_[mark.precedes], 1) != CUDA_SUCCESS) {
      return false;
    }
  }
  return true;
}

bool MarkedGraph::reset_priorities(const Outline& outline) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (outline.steps[step].priority != 0 && !(is_clone_ && set_priority(steps_[step], 0))) return false;
  }
  return true;
}

}  // namespace ncclguard::graph
