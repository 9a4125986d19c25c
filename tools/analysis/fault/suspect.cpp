#include "analysis/fault/suspect.h"

#include "analysis/fault/graph.h"
#include "analysis/overflow.h"

namespace ncclguard::diagnosis {
namespace {

bool is_wait(const Launch& launch) {
  return launch.kind == LaunchKind::kWait || launch.kind == LaunchKind::kExternalWait;
}

// Where a node stood, in a replay that stood at `replay`.
QueueState position_in(QueueState replay, Stage stage) {
  if (stage == Stage::kRunning || replay == QueueState::kQueued || replay == QueueState::kWaiting) return replay;
  if (replay == QueueState::kJustFinished || replay == QueueState::kFinishedEarlier)
    return QueueState::kFinishedEarlier;
  switch (stage) {
      // clang-format off
    case Stage::kFinishedEarlier: return QueueState::kFinishedEarlier;
    case Stage::kJustFinished: return QueueState::kJustFinished;
    case Stage::kOvertakesMark: return QueueState::kOvertakesMark;
    case Stage::kFloodsMark: return QueueState::kFloodsMark;
    case Stage::kDependent: return QueueState::kDependent;
    default: return QueueState::kQueued;
      // clang-format on
  }
}

// Says of each operation of a window, asked in order, where it stood.
class QueueStates {
 public:
  explicit QueueStates(const Window& window) : window_(window) {}

  QueueState next(const Launch& launch) {
    if (launch.ordinal <= window_.finished) {
      return launch.ordinal == window_.finished || launch.seq == 0 ? QueueState::kJustFinished
                                                                   : QueueState::kFinishedEarlier;
    }
    if (window_.held_from != 0 && launch.ordinal >= window_.held_from) return QueueState::kWaiting;
    if (!window_.fresh) return QueueState::kUnpolled;
    if (launch.kind == LaunchKind::kWait) return tag_passed_ ? QueueState::kQueued : current_;
    if (tag_passed_ && current_ != QueueState::kQueued) current_ = after_the_frontier(launch);
    const QueueState position = current_;
    if (has(launch, format::kTagged)) tag_passed_ = true;
    if (!tag_passed_) current_ = QueueState::kUnpolled;
    return position;
  }

 private:
  static QueueState after_the_frontier(const Launch& launch) {
    if (has(launch, format::kOverlapped)) return QueueState::kOverlapped;
    return has(launch, format::kProgrammatic) ? QueueState::kDependent : QueueState::kQueued;
  }

  const Window& window_;
  QueueState current_ = QueueState::kFrontier;
  bool tag_passed_ = false;
};

class Collector {
 public:
  Collector(const FaultContext& fault, const Window& window, std::vector<Suspect>& suspects)
      : fault_(fault), process_(*fault.process), window_(window), suspects_(suspects), positions_(window) {}

  void collect() {
    uint64_t expected = window_.first;
    for (const Launch& launch : window_.launches) {
      if (launch.ordinal != expected) add_gap(expected);
      expected = launch.ordinal + 1;
      if (may_have_run(launch)) add(launch, positions_.next(launch));
    }
    if (expected <= window_.last) add_gap(expected);
  }

 private:
  bool may_have_run(const Launch& launch) const {
    const Nanos known = fault_.context.error_time;
    if (has(launch, format::kRefused) || (known != 0 && launch.time > known)) return false;
    // A collective's opening guard kernel has no record, and runs ahead of whatever the collective waits for.
    return !(window_.last_unstarted && launch.ordinal == window_.last) || serves_collective(launch);
  }

  // NCCL also makes its internal streams wait, and nothing runs there.
  bool serves_collective(const Launch& launch) const {
    if (launch.collective == 0 || !is_wait(launch)) return launch.collective != 0;
    const Collective* collective = process_.collective(launch.collective);
    return collective != nullptr && collective->stream == launch.stream;
  }

  Suspect plain(const Launch& launch, QueueState position) const {
    return {.window = &window_,
            .launch = launch,
            .communicates = has(launch, format::kNcclKernel),
            .position = position,
            .kind = launch.kind,
            .name = std::string(process_.text(launch.name)),
            .site = launch.site};
  }

  void add_opaque(const Launch& launch, QueueState position) {
    suspects_.push_back(plain(launch, position));
    suspects_.back().opaque = true;
  }

  void add_gap(uint64_t ordinal) {
    const Launch missing{.ordinal = ordinal, .stream = window_.stream->id, .flags = format::kTagged};
    add_opaque(missing, positions_.next(missing));
  }

  void add(const Launch& launch, QueueState position) {
    if (launch.kind == LaunchKind::kGraph) {
      add_replay(launch, position);
    } else if (serves_collective(launch)) {
      add_to_collective(launch, position);
    } else if (!is_wait(launch)) {
      suspects_.push_back(plain(launch, position));
    }
  }

  void add_to_collective(const Launch& launch, QueueState position) {
    const bool continues = !suspects_.empty() && suspects_.back().window == &window_ &&
                           suspects_.back().launch.collective == launch.collective;
    if (!continues) {
      Suspect suspect = plain(launch, position);
      suspect.communicates = true;
      suspect.kind = LaunchKind::kKernel;
      suspect.name = finished_kernel_of(launch.collective);
      suspect.collective = process_.collective(launch.collective);
      if (suspect.collective != nullptr) suspect.site = suspect.collective->site;
      suspects_.push_back(std::move(suspect));
    }
    if (launch.kind == LaunchKind::kKernel) {
      suspects_.back().launch = launch;
      suspects_.back().name = process_.text(launch.name);
    }
  }

  // A collective is named after its NCCL kernel even where only its closing guard kernel was left to run.
  std::string finished_kernel_of(uint64_t collective) const {
    if (!suspects_.empty() && suspects_.back().window == &window_) return {};
    for (const Launch& launch : process_.history().launches) {
      if (launch.collective == collective && launch.kind == LaunchKind::kKernel) {
        return std::string(process_.text(launch.name));
      }
    }
    return {};
  }

  void add_replay(const Launch& launch, QueueState position) {
    const format::Graph* graph = graph_of(fault_, launch);
    if (graph == nullptr || lacks_nodes(fault_, *graph, launch.replay.number)) add_opaque(launch, position);
    // Marks leave at most two replays of a graph in a window. Without them, further ones bring no new node.
    constexpr size_t kDistinctReplays = 2;
    if (graph == nullptr || replayed_.count({graph->id, position}) >= kDistinctReplays) return;
    replayed_.emplace(graph->id, position);
    for (const auto& [node, stage, in_chain, after_collective] : open_nodes(fault_, launch)) {
      Suspect suspect = plain(launch, position_in(position, stage));
      suspect.node = node;
      suspect.kind = node.kind;
      suspect.name = process_.text(node.name);
      suspect.site = node.site;
      suspect.opaque = node.kind == LaunchKind::kGraph;
      suspect.in_chain = in_chain;
      suspect.after_collective = after_collective;
      suspect.communicates = is_collective(node);
      if (suspect.communicates) suspect.collective = replayed_collective(launch, node);
      suspects_.push_back(std::move(suspect));
    }
  }

  // Null unless the site of the capture picks out one group.
  const Collective* replayed_collective(const Launch& replay, const format::GraphNode& node) const {
    const Collective* found = nullptr;
    for (const Collective& collective : process_.history().collectives) {
      if (collective.stream != replay.stream || collective.ordinal != replay.ordinal) continue;
      if (collective.site != node.site || collective.group != collective.seq) continue;
      if (found != nullptr) return nullptr;
      found = &collective;
    }
    return found;
  }

  const FaultContext& fault_;
  const Process& process_;
  const Window& window_;
  std::vector<Suspect>& suspects_;
  QueueStates positions_;
  std::multiset<std::pair<uint32_t, QueueState>> replayed_;
};

}  // namespace

std::vector<Suspect> find_suspects(const FaultContext& fault, const std::vector<Window>& windows) {
  std::vector<Suspect> suspects;
  for (const Window& window : windows) Collector(fault, window, suspects).collect();
  for (Suspect& it : suspects) {  // kernels that lost their names cannot be told apart
    it.opaque |= it.name.empty() && !it.communicates && overflowed(*fault.process, format::SectionKind::kText);
  }
  return suspects;
}

std::vector<const Collective*> calls_of(const FaultContext& fault, const Suspect& suspect) {
  if (suspect.collective == nullptr) return {};
  std::vector<const Collective*> members{suspect.collective};
  const auto& all = fault.process->history().collectives;
  auto later = ranges::partition_point(
      all, [&](const Collective& collective) { return collective.seq <= suspect.collective->seq; });
  for (; later != all.end() && later->group == suspect.collective->seq; ++later) members.push_back(&*later);
  return members;
}

}  // namespace ncclguard::diagnosis
