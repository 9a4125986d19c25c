#include "graph/executable.h"

#include <algorithm>

#include "loader/driver.h"
#include "loader/heap.h"
#include "options/options.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::graph {
namespace {

using loader::driver;

// The driver takes about this much of the GPU's memory for each mark.
constexpr size_t kMarkBytes = 5 << 10;
// The shares of the GPU's memory that all marks may take, and of its free memory that one graph's may.
constexpr size_t kDenseShare = 512;
constexpr size_t kSparseShare = 256;
constexpr size_t kFreeShare = 64;

// The first replay also uploads the graph, and may wait for peers.
constexpr uint32_t kReplaysToMeasure = 3;
constexpr uint64_t kUpdatesToMeasure = 8;
constexpr uint64_t kTimesUpdateCost = 50;

std::atomic<bool> g_streams_have_priorities{false};
std::atomic<bool> g_avoid_clones{false};
std::atomic<bool> g_avoid_marks{false};
std::array<std::atomic<size_t>, progress::kMaxContexts> g_marks_alive;

}  // namespace

void stream_has_priority() { g_streams_have_priorities = true; }

void note_unknown_call(std::string_view name) {
  g_avoid_clones = true;
  if (name.starts_with("cuGraphExecUpdate")) g_avoid_marks = true;
}

Executable::~Executable() {
  g_marks_alive[context_->index] -= charged_marks_;
  if (stand_in_ != nullptr) driver().cuGraphExecDestroy(stand_in_);
}

Version Executable::describe(CUgraph graph) {
  const auto source = progress::source_of(graph, *context_);
  Version version{.outline = read_outline(graph, *source), .callbacks = source->callbacks()};
  if (version.outline) {
    if (handle_ == nullptr) context_ = version.outline->context;
    version.positions.reserve(version.outline->steps.size());
    for (const Step& step : version.outline->steps) version.positions.push_back(step.position);
  }
  version.record = source->take_record(*context_);
  return version;
}

// Only a clone's marks can be thinned later.
std::optional<Density> Executable::choose_density(const Outline& outline, bool is_clone, bool may_add_flags) {
  if (options::get().tags == format::TagMode::kExact) return Density::kInLine;
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context_->handle);
  size_t free = 0;
  size_t total = 0;
  int least = 0;
  driver().cuMemGetInfo(&free, &total);
  driver().cuCtxGetStreamPriorityRange(&least, &urgent_priority_);
  const auto fits = [&](size_t marks, size_t share) {
    return (g_marks_alive[context_->index] + marks) * kMarkBytes <= total / share &&
           marks * kMarkBytes <= free / kFreeShare;
  };
  const size_t sparse = outline.nodes.size() / kBackboneSpacing + 2;
  if (!is_clone || !fits(outline.nodes.size() + sparse, kDenseShare)) {
    return fits(sparse, kSparseShare) ? std::optional(Density::kSparse) : std::nullopt;
  }
  const auto [highest, lowest] = std::ranges::minmax(outline.steps, {}, &Step::priority);
  if (highest.priority <= urgent_priority_) return Density::kDense;
  if ((flags_ & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) != 0) return Density::kUrgent;
  if (!may_add_flags || highest.priority != 0 || lowest.priority != 0 || g_streams_have_priorities)
    return Density::kDense;
  added_flags_ = CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  return Density::kUrgent;
}

// A graph that the GPU launches itself would run marks in replays that nobody counts.
Version Executable::prepare(bool may_add_flags) {
  Version version = describe(source_);
  if (!version.outline) return version;
  const Outline& outline = *version.outline;
  for (uint32_t step = 0; step < outline.steps.size(); ++step) steps_[outline.steps[step].handle] = step;
  if (g_avoid_marks || outline.nodes.size() < 2 || outline.spans_contexts || outline.has_memory_nodes ||
      (flags_ & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0 || context_->graph_counters == 0 ||
      version.record->words() == nullptr) {
    return version;
  }
  version.marked = std::make_unique<MarkedGraph>(source_, outline, !g_avoid_clones);
  const std::optional<Density> density = choose_density(outline, version.marked->is_clone(), may_add_flags);
  if (density) marks_ = plan_marks(outline, *density);
  in_line_ = density == Density::kInLine;
  if (marks_.empty() || !version.marked->add_marks(marks_, outline, *version.record, urgent_priority_)) {
    forgo_marks(version);
  }
  return version;
}

void Executable::forgo_marks(Version& version) {
  version.marked.reset();
  drop_marks();
}

void Executable::drop_marks() {
  marks_.clear();
  added_flags_ = 0;
}

void Executable::instantiated(CUgraphExec handle, Version& version) {
  handle_ = handle;
  g_marks_alive[context_->index] += charged_marks_ = marks_.size();
  if (version.marked != nullptr && version.marked->is_clone()) clone_ = std::move(version.marked);
  for (size_t index = 0; index < marks_.size(); ++index) {
    if (marks_[index].stands_by) enable_mark(index, false);
  }
  adopt(version);
}

void Executable::adopt(Version& version) {
  communicates_ |= !version.callbacks.empty();
  positions_.swap(version.positions);
  record_.swap(version.record);
  if (record_ == nullptr) return;
  if (!version.outline) {
    record_->flag(format::kGraphIncomplete);
    return record_->set_nodes({}, std::move(version.callbacks));
  }
  std::vector<progress::GraphNode>& nodes = version.outline->nodes;
  communicates_ |=
      std::ranges::any_of(nodes, [](const auto& it) { return (it.record.flags & format::kNcclKernel) != 0; });
  for (const Mark& mark : marks_) {
    const uint32_t position = positions_[mark.follows];
    // An update can change what a child graph holds, or which kernels are a collective's.
    const auto& links = version.outline->links;
    marks_in_doubt_ |= position == kNone || links[position].last != mark.follows;
    marks_in_doubt_ |= mark.precedes != kNone &&
                       (positions_[mark.precedes] == kNone || links[positions_[mark.precedes]].first != mark.precedes);
    if (marks_in_doubt_) break;
    nodes[position].record.lane = mark.lane;
  }
  record_->set_nodes(nodes, std::move(version.callbacks));
  publish_marks();
}

void Executable::publish_marks() {
  const bool has_priorities = ((flags_ | added_flags_) & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) != 0;
  record_->clear_marks();
  for (const Mark& mark : marks_) {
    if (marks_in_doubt_ || !allowance_.allows(mark)) continue;
    const uint32_t position = positions_[mark.follows];
    const uint32_t waiter = mark.precedes != kNone ? positions_[mark.precedes] : position;
    record_->add_mark(position, !(mark.urgent && has_priorities) && !in_line_, distance_back(waiter, position));
  }
}

void Executable::prepare_update(CUgraph graph, Version& version) {
  if (!has_marks() || !version.outline) return;
  const Outline& outline = *version.outline;
  const auto is_outer = [&](uint32_t step) { return step == kNone || outline.steps[step].parent == kNone; };
  version.differs =
      outline.has_memory_nodes || outline.steps.size() != positions_.size() ||
      !std::ranges::all_of(marks_, [&](const Mark& it) { return is_outer(it.follows) && is_outer(it.precedes); });
  if (version.differs) return;
  version.marked = std::make_unique<MarkedGraph>(graph, outline, true);
  if ((added_flags_ != 0 && !version.marked->reset_priorities(outline)) ||
      !version.marked->add_marks(marks_, outline, *version.record, urgent_priority_)) {
    version.marked.reset();
  }
}

void Executable::updated(Version& version, format::Nanos started) {
  const std::lock_guard lock(mutex_);
  adopt(version);
  replaced_ = true;
  if (updates_++ % kUpdatesToMeasure == 0) {
    updating_since_ = started;
    update_time_ = 0;
  }
  update_time_ += safe::now() - started;
  release_clone();
}

// Replays of two executables are not ordered, so the change waits for a moment when none is running. The executable
// that is put aside keeps its user objects, for which NCCL would wait.
bool Executable::is_updated_too_often() {
  const std::lock_guard lock(mutex_);
  return has_marks() && !in_line_ && !communicates_ && !stand_in_failed_ && updates_ != 0 &&
         updates_ % kUpdatesToMeasure == 0 && update_time_ * kTimesUpdateCost > safe::now() - updating_since_ &&
         is_idle();
}

CUgraphExec Executable::instantiate_plainly(CUgraph graph) {
  CUgraphExec made = nullptr;
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context_->handle);
  const uint64_t flags = flags_ & ~uint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
  stand_in_failed_ = driver().cuGraphInstantiateWithFlags(&made, graph, flags) != CUDA_SUCCESS;
  return stand_in_failed_ ? nullptr : made;
}

// The job's nodes must stay valid for it. Its graph may have changed since, but then the update fails.
CUgraphExec Executable::make_stand_in(CUgraph graph) {
  const std::lock_guard lock(mutex_);
  return switched_ || g_avoid_clones ? nullptr : instantiate_plainly(source_ != nullptr ? source_.load() : graph);
}

// Only the clone still says what the executable does, and only until the job changes that.
void Executable::keep_stream_priority() {
  const std::lock_guard lock(mutex_);
  if (added_flags_ == 0 || clone_ == nullptr || replaced_ || edited_ || switched_ || stand_in_failed_ ||
      g_avoid_clones || !is_idle())
    return;
  // The marks stay, with their priority unused.
  CUgraphExec made = instantiate_plainly(clone_->handle());
  if (made == nullptr) return;
  stand_in_ = made;
  added_flags_ = 0;
  for (size_t index = 0; index < marks_.size(); ++index) {
    if (!allowance_.allows(marks_[index])) enable_mark(index, false);
  }
  publish_marks();
}

void Executable::use_stand_in(CUgraphExec stand_in) {
  const std::lock_guard lock(mutex_);
  if (CUgraphExec former = stand_in_.exchange(stand_in)) driver().cuGraphExecDestroy(former);
  clone_.reset();
  drop_marks();
}

CUgraphNode Executable::real_node(CUgraphNode node) {
  const std::lock_guard lock(mutex_);
  const auto found = steps_.find(node);
  return clone_ != nullptr && found != steps_.end() ? clone_->node_of(found->second) : node;
}

void Executable::node_changed(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  const std::lock_guard lock(mutex_);
  edited_ = true;
  const auto found = steps_.find(node);
  if (found == steps_.end() || found->second >= positions_.size()) return;
  progress::GraphNode kernel;
  const bool known =
      launch != nullptr && loader::if_memory_allows([&] { kernel = describe_kernel(*launch, *context_); });
  record_->node_changed(positions_[found->second], known ? &kernel : nullptr);
}

// The child's steps follow its own, in the order that they have in a graph of their own.
void Executable::child_changed(CUgraphNode node, CUgraph child) {
  const std::lock_guard lock(mutex_);
  replaced_ = true;
  const auto found = steps_.find(node);
  if (found == steps_.end() || record_ == nullptr) return;
  std::optional<Outline> outline;
  progress::GraphSource unknown(*context_);
  const auto source = progress::known_source(child);
  loader::if_memory_allows([&] { outline = read_outline(child, source != nullptr ? *source : unknown); });
  if (!outline || found->second + outline->steps.size() >= positions_.size())
    return record_->flag(format::kGraphIncomplete);
  for (size_t inner = 0; inner < outline->steps.size(); ++inner) {
    const Step& step = outline->steps[inner];
    const uint32_t position = positions_[found->second + 1 + inner];
    if (step.position == kNone || position == kNone) continue;
    progress::GraphNode& work = outline->nodes[step.position];
    if (step.is_kernel || work.record.kind != format::LaunchKind::kKernel) record_->node_changed(position, &work);
  }
}

// What the driver made in a context has gone with it.
void Executable::context_destroyed() {
  stand_in_ = nullptr;
  if (clone_ != nullptr) clone_->abandon();
}

void Executable::source_destroyed() {
  const std::lock_guard lock(mutex_);
  source_ = nullptr;
  steps_ = {};
  release_clone();
}

// The clone holds the user objects of the first graph. After an update the job may wait for their release, as NCCL
// does.
void Executable::release_clone() {
  if (clone_ == nullptr || source_ != nullptr || !replaced_) return;
  if (shortest_replay_ == 0 && !in_line_) {
    if (!communicates_) return;
    allow({.all = false, .backbone = true});
  }
  clone_.reset();
}

void Executable::enable_mark(size_t index, bool enabled) {
  marks_in_doubt_ |=
      driver().cuGraphNodeSetEnabled(real_handle(), clone_->marks()[index], enabled ? 1 : 0) != CUDA_SUCCESS;
}

void Executable::allow(const Allowance& allowance) {
  for (size_t index = 0; index < marks_.size(); ++index) {
    const bool allowed = allowance.allows(marks_[index]);
    if (allowed != allowance_.allows(marks_[index])) enable_mark(index, allowed);
  }
  allowance_ = allowance;
  publish_marks();
}

// Marks are only ever taken away, so the journal's flags also hold for replays that were launched earlier.
std::shared_ptr<progress::Graph> Executable::begin_replay() {
  const std::lock_guard lock(mutex_);
  const progress::GraphWords* words = clone_ != nullptr && !in_line_ ? record_->words() : nullptr;
  if (words == nullptr) return record_;
  const auto timed =
      std::ranges::find_if(marks_, [](const Mark& it) { return (it.roles & progress::kStartsTimer) != 0; });
  if (timed == marks_.end() || progress::read_lane(*words, timed->lane).replay < kReplaysToMeasure) return record_;
  const format::Nanos replay = std::max<format::Nanos>(safe::racy([&] { return safe::load(words->time); }), 1);
  // Each change costs a millisecond or so.
  if (shortest_replay_ != 0 && replay >= shortest_replay_ - shortest_replay_ / 8) return record_;
  shortest_replay_ = replay;
  if (const Allowance allowance = allowance_for(marks_, replay); !allowance.all) allow(allowance);
  release_clone();
  return record_;
}

void Executable::replay_uncounted() {
  const std::lock_guard lock(mutex_);
  marks_in_doubt_ = true;
  if (record_ != nullptr) publish_marks();
}

void Executable::replayed(const progress::Position& position) {
  const std::lock_guard lock(mutex_);
  last_replay_ = position;
}

}  // namespace ncclguard::graph
