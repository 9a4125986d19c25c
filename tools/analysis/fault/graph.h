// Where a graph's replay stood, by the marks that its lanes had passed.
#pragma once

#include "analysis/fault/window.h"

namespace ncclguard::diagnosis {

// Null for a graph that was not recorded.
const format::Graph* graph_of(const FaultContext& fault, const Launch& replay);

bool is_collective(const format::GraphNode& node);

// Some were never recorded or have been changed since that replay, or the graph was destroyed and another has taken
// their slots.
bool lacks_nodes(const FaultContext& fault, const format::Graph& graph, uint64_t replay);

// A replay that passed a mark has started, and one that missed a mark has not finished.
void narrow_by_marks(const FaultContext& fault, Window& window);

// A mark on a side branch runs beside the next kernel, so that one that is missing does not prove much.
enum class Stage {
  kFinishedEarlier,  // this and the next occur only under FaultContext::may_outrun_fault()
  kJustFinished,
  kRunning,
  kOvertakesMark,  // it follows a running node, and may have faulted before that one's mark had run
  kDependent,      // a programmatic dependent of one that may be running
  kFloodsMark,     // the same as kOvertakesMark, but only if it faulted in all its threads as it began
  kBehindMark,     // behind a mark that did not run, for which it need not wait
};

struct OpenNode {
  format::GraphNode node;
  Stage stage = Stage::kRunning;
  bool in_chain = false;          // kDependent: what it follows is such a dependent too
  bool after_collective = false;  // kOvertakesMark, kDependent: what it follows is a collective
};

// The nodes of that replay that may have faulted, by position: all of them where the marks do not tell.
std::vector<OpenNode> open_nodes(const FaultContext& fault, const Launch& replay);

}  // namespace ncclguard::diagnosis
