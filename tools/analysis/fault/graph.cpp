#include "analysis/fault/graph.h"

namespace ncclguard::diagnosis {
namespace {

using format::GraphNode;
using format::kGraphLanes;
using Nodes = std::vector<GraphNode>;
using PerLane = std::array<uint32_t, kGraphLanes>;

// Chains of programmatic dependents were seen to run 7 launches ahead.
constexpr uint32_t kMostDependents = 8;
constexpr uint32_t kMostFinished = 3;

struct Progress {
  bool started = false;
  bool unfinished = false;
};

Nodes nodes_of(const FaultContext& fault, const format::Graph& graph) {
  Nodes nodes;
  for (const GraphNode& node : fault.process->history().graph_nodes) {
    if (node.graph == graph.id && node.kind != LaunchKind::kWait) nodes.push_back(node);
  }
  ranges::stable_sort(nodes, {}, &GraphNode::position);
  return nodes;
}

// The markers of the first release, which stand in line and count.
namespace in_line {

// How many each lane passed in this replay; nothing where the counts belong to another.
std::optional<PerLane> passed_in(const format::Graph& graph, uint64_t replay) {
  PerLane passed{};
  for (uint32_t lane = 0; lane < kGraphLanes; ++lane) {
    passed[lane] = graph.passed[lane] - static_cast<uint32_t>(replay - 1) * graph.markers[lane];
    if (passed[lane] > graph.markers[lane]) return std::nullopt;
  }
  return passed;
}

Progress progress_of(const format::Graph& graph, uint64_t replay) {
  const std::optional<PerLane> passed = passed_in(graph, replay);
  if (!passed) return {};
  return {*passed != PerLane{}, !std::equal(passed->begin(), passed->end(), graph.markers)};
}

std::vector<OpenNode> open_nodes(const Nodes& nodes, const std::optional<PerLane>& passed) {
  std::vector<OpenNode> open;
  PerLane before{};
  for (const GraphNode& node : nodes) {
    const bool counted = passed && node.lane < kGraphLanes;
    if (counted && has(node, format::kMarkBefore)) ++before[node.lane];
    if (!counted || before[node.lane] == (*passed)[node.lane]) open.push_back({node});
  }
  return open;
}

}  // namespace in_line

namespace on_side {

bool has_mark(const GraphNode& node) { return has(node, format::kMarkAfter) && node.lane < kGraphLanes; }

// For each lane that has marks, 1 + the position up to which its nodes have finished in this replay.
PerLane passed_in(const format::Graph& graph, const Nodes& nodes, uint64_t replay) {
  PerLane last{};
  for (const GraphNode& node : nodes) {
    if (has_mark(node)) last[node.lane] = node.position + 1;
  }
  PerLane passed{};
  for (uint32_t lane = 0; lane < kGraphLanes; ++lane) {
    const auto ahead = static_cast<int32_t>(graph.begun[lane] - static_cast<uint32_t>(replay));
    if (last[lane] != 0 && ahead >= 0) passed[lane] = ahead == 0 ? graph.passed[lane] : last[lane];
  }
  return passed;
}

bool misses_mark(const GraphNode& node, const PerLane& passed) {
  return has_mark(node) && node.position >= passed[node.lane];
}

Progress progress_of(const format::Graph& graph, const Nodes& nodes, uint64_t replay) {
  const PerLane passed = passed_in(graph, nodes, replay);
  return {passed != PerLane{}, ranges::any_of(nodes, [&](const GraphNode& it) { return misses_mark(it, passed); })};
}

class Replay {
 public:
  // A multiprocessor's own exception `stops_at_once`, even an urgent mark.
  Replay(const Nodes& nodes, const PerLane& passed, bool stops_at_once)
      : nodes_(nodes), passed_(passed), stops_at_once_(stops_at_once), states_(nodes.size()) {
    link();
    find_finished();
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (states_[index].finished == 0) find_stage(index);
    }
  }

  std::vector<OpenNode> open_nodes() const {
    std::vector<OpenNode> open;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const State& state = states_[index];
      if (state.finished == 0 && !state.blocked) {
        open.push_back({nodes_[index], state.stage, state.in_chain, state.after_collective});
      } else if (stops_at_once_ && state.finished != 0 && state.finished <= kMostFinished) {
        open.push_back({nodes_[index], state.finished == 1 ? Stage::kJustFinished : Stage::kFinishedEarlier});
      }
    }
    return open;
  }

 private:
  struct State {
    std::vector<size_t> needs;
    uint32_t finished = 0;  // 1 for the last to finish, 2 for those before it, and so on
    bool blocked = false;   // it cannot have started
    Stage stage = Stage::kRunning;
    uint32_t dependents = 0;  // in a row, up to this one
    bool in_chain = false;
    bool after_collective = false;
  };

  // Only an earlier node.
  std::optional<size_t> back_from(size_t index, uint8_t distance) const {
    const uint32_t position = nodes_[index].position - distance;
    const size_t found = ranges::lower_bound(nodes_, position, {}, &GraphNode::position) - nodes_.begin();
    return distance != 0 && found < index && nodes_[found].position == position ? std::optional(found) : std::nullopt;
  }

  void link() {
    std::array<std::optional<size_t>, kGraphLanes> lasts;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const GraphNode& node = nodes_[index];
      const auto in_lane = node.lane < kGraphLanes ? std::exchange(lasts[node.lane], index) : std::nullopt;
      for (const auto need : {back_from(index, node.after[0]), back_from(index, node.after[1]), in_lane}) {
        if (need) states_[index].needs.push_back(*need);
      }
    }
  }

  void find_finished() {
    for (size_t index = nodes_.size(); index-- > 0;) {
      const GraphNode& node = nodes_[index];
      State& state = states_[index];
      if (state.finished == 0 && node.lane < kGraphLanes && node.position < passed_[node.lane]) state.finished = 1;
      if (state.finished == 0) continue;
      for (const size_t need : state.needs) {
        // A programmatic edge may ask only that the other kernel has started.
        if (has(node, format::kProgrammatic) && nodes_[need].lane != node.lane) continue;
        states_[need].finished = std::max(states_[need].finished, state.finished + 1);
      }
    }
  }

  // The stage that one of its dependencies leaves a node.
  Stage stage_after(size_t need, const GraphNode& node) const {
    const State& before = states_[need];
    const GraphNode& earlier = nodes_[need];
    if (before.finished != 0 || (before.stage == Stage::kRunning && !has_mark(earlier))) return Stage::kRunning;
    if (before.stage >= Stage::kFloodsMark) return Stage::kBehindMark;
    if (has(node, format::kProgrammatic) && before.dependents < kMostDependents) return Stage::kDependent;
    if (before.stage != Stage::kRunning || node.kind == LaunchKind::kCopy || node.kind == LaunchKind::kMemset)
      return Stage::kBehindMark;
    if (stops_at_once_ || has(earlier, format::kPlainMark)) return Stage::kOvertakesMark;
    return has(node, format::kManyThreads) ? Stage::kFloodsMark : Stage::kBehindMark;
  }

  void find_stage(size_t index) {
    const GraphNode& node = nodes_[index];
    State& state = states_[index];
    const std::optional<size_t> awaited = back_from(index, node.awaits);
    state.blocked = awaited && misses_mark(nodes_[*awaited], passed_);
    for (const size_t need : state.needs) {
      const State& before = states_[need];
      state.blocked |= before.blocked;
      const Stage stage = stage_after(need, node);
      if (stage <= state.stage) continue;
      state.stage = stage;
      state.dependents = before.dependents + 1;
      state.in_chain = before.stage == Stage::kRunning ? has(nodes_[need], format::kProgrammatic) : before.in_chain;
      state.after_collective = before.after_collective || is_collective(nodes_[need]);
    }
  }

  const Nodes& nodes_;
  const PerLane passed_;
  const bool stops_at_once_;
  std::vector<State> states_;
};

}  // namespace on_side
}  // namespace

const format::Graph* graph_of(const FaultContext& fault, const Launch& replay) {
  if (replay.kind != LaunchKind::kGraph) return nullptr;
  const auto& graphs = fault.process->history().graphs;
  const auto found =
      ranges::find_if(graphs, [&](const format::Graph& graph) { return graph.id == replay.replay.graph; });
  return found == graphs.end() ? nullptr : &*found;
}

bool is_collective(const GraphNode& node) {
  return has(node, format::kNcclKernel) || node.kind == LaunchKind::kCollectiveEnd;
}

bool lacks_nodes(const FaultContext& fault, const format::Graph& graph, uint64_t replay) {
  return has(graph, format::kGraphIncomplete) || (graph.edited != 0 && static_cast<uint32_t>(replay) <= graph.edited) ||
         (has(graph, format::kGraphDestroyed) &&
          ranges::count(fault.process->history().graph_nodes, graph.id, &GraphNode::graph) < graph.nodes);
}

void narrow_by_marks(const FaultContext& fault, Window& window) {
  std::map<uint32_t, Nodes> nodes;
  uint64_t started = window.first;
  for (const Launch& launch : window.launches) {
    const format::Graph* graph = graph_of(fault, launch);
    if (graph == nullptr || has(launch, format::kRefused)) continue;
    if (!nodes.contains(graph->id)) nodes[graph->id] = nodes_of(fault, *graph);
    const Progress progress = has(*graph, format::kGraphSideMarks)
                                  ? on_side::progress_of(*graph, nodes[graph->id], launch.replay.number)
                                  : in_line::progress_of(*graph, launch.replay.number);
    if (progress.started) started = launch.ordinal;
    window.inside_replay |= progress.started;
    if (progress.unfinished) {
      window.close_at(launch.ordinal);
      break;
    }
  }
  window.begin_at(started);
}

std::vector<OpenNode> open_nodes(const FaultContext& fault, const Launch& replay) {
  const format::Graph* graph = graph_of(fault, replay);
  if (graph == nullptr) return {};
  const Nodes nodes = nodes_of(fault, *graph);
  const uint64_t number = replay.replay.number;
  if (!fault.marks_final()) return in_line::open_nodes(nodes, std::nullopt);
  if (!has(*graph, format::kGraphSideMarks)) return in_line::open_nodes(nodes, in_line::passed_in(*graph, number));
  return on_side::Replay(nodes, on_side::passed_in(*graph, nodes, number), fault.may_outrun_fault()).open_nodes();
}

}  // namespace ncclguard::diagnosis
