// Where a graph's replay stood, by the markers that its lanes had passed.
#pragma once

#include <vector>

#include "diagnosis/fault/window.h"

namespace ncclguard::diagnosis::fault {

// Null for a graph that was not recorded.
const format::Graph* graph_of(const Scene& scene, const format::Launch& replay);

// A replay that passed a marker has started, and one that missed a marker has not finished.
void narrow_by_markers(const Scene& scene, Window& window);

// The nodes of that replay that may have been running, by position: all of them where the markers do not tell.
std::vector<format::GraphNode> running_nodes(const Scene& scene, const format::Launch& replay);

}  // namespace ncclguard::diagnosis::fault
