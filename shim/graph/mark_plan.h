// Where a graph's marks go, and which of them stay where its kernels are too short to afford them all.
//
// A mark is a one-thread kernel on a side branch. It starts together with the job's next kernel, and if that one
// faults at once, only a mark of higher priority is sure to have run. Such an urgent mark is cheap while every kernel
// has one, and dear when it stands alone. So a sparse backbone has plain marks too, which take over in a thinned graph.
#pragma once

#include <span>
#include <vector>

#include "graph/outline.h"

namespace ncclguard::graph {

// A plain mark can be overtaken by the kernel after it, so a thinned graph leaves one candidate more than this.
inline constexpr size_t kBackboneSpacing = 7;

enum class Density {
  kSparse,  // the backbone alone
  kDense,
  kUrgent,  // dense, at the highest priority
  kInLine,  // each kernel waits for the mark before it
};

struct Mark {
  uint32_t follows = kNone;   // a step
  uint32_t precedes = kNone;  // a step that waits for it, which bounds how far the lane can get ahead
  uint8_t lane = 0;
  uint32_t roles = 0;  // progress::kOpensLane and so on
  bool urgent = false;
  bool backbone = false;
  bool stands_by = false;  // it doubles an urgent mark, and runs only once the graph is thinned
  uint32_t rank = kNone;   // off the backbone: 0 for the mark that tells the most
};

// By lane, and in the order in which they run.
std::vector<Mark> plan_marks(const Outline& outline, Density density);

// Which marks a graph can afford.
struct Allowance {
  bool all = true;
  bool backbone = false;
  uint32_t others = 0;  // by rank

  [[nodiscard]] bool allows(const Mark& mark) const {
    return all ? !mark.stands_by : mark.backbone ? backbone : mark.rank < others;
  }
};
Allowance allowance_for(std::span<const Mark> marks, format::Nanos replay);

}  // namespace ncclguard::graph
