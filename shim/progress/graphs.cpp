#include "progress/graphs.h"

#include <algorithm>
#include <list>
#include <utility>

#include "journal/journal.h"
#include "loader/heap.h"
#include "options/options.h"
#include "progress/allocations.h"
#include "progress/lifetime.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

static_assert(GraphWords::kLanes == format::kGraphLanes);

// Slots of destroyed graphs are reused only once the table is full, and oldest first: a graph may still be running.
template <class Record>
class Recycler {
 public:
  Record* take() {
    if (auto* fresh = journal::claim<Record>()) return fresh;
    const std::lock_guard lock(mutex_);
    if (free_.empty()) {
      journal::note_overflow(Record::kSection);
      return nullptr;
    }
    Record* oldest = free_.front();
    free_.pop_front();
    return oldest;
  }
  // Destructors call this. Without memory the slot is lost.
  void give_back(Record* record) {
    const std::lock_guard lock(mutex_);
    loader::if_memory_allows([&] { free_.push_back(record); });
  }

 private:
  std::mutex mutex_;
  std::list<Record*> free_;
};

std::atomic<uint32_t> g_last_id{0};
std::mutex g_list_mutex;
Graph* g_newest = nullptr;

}  // namespace

Graph::Graph(Context& context)
    : context_(context),
      slot_(for_process<Recycler<format::Graph>>().take()),
      record_(slot_ != nullptr ? *slot_ : unlisted_) {
  static std::atomic_flag warned;
  if (slot_ == nullptr && !warned.test_and_set()) {
    options::warn("too many graphs are alive; a fault inside a further one will name the whole graph");
  }
  // The slot's last owner has long finished, though nothing here says so.
  if (GraphWords* left = words()) safe::racy([&] { *left = {}; });
  const format::Graph fresh{.id = ++g_last_id,
                            .context = context.id(),
                            .captured = safe::now(),
                            .flags = format::kGraphFollowsRemaps | format::kGraphSideMarks};
  journal::commit(record_, fresh, &format::Graph::id);
  const std::lock_guard lock(g_list_mutex);
  older_ = std::exchange(g_newest, this);
  if (older_ != nullptr) older_->newer_ = this;
}

Graph::~Graph() {
  {
    const std::lock_guard lock(g_list_mutex);
    (newer_ != nullptr ? newer_->older_ : g_newest) = older_;
    if (older_ != nullptr) older_->newer_ = newer_;
  }
  flag(format::kGraphDestroyed);
  for (const Node& node : nodes_) {
    if (node.record != nullptr) for_process<Recycler<format::GraphNode>>().give_back(node.record);
  }
  if (slot_ != nullptr) for_process<Recycler<format::Graph>>().give_back(slot_);
}

GraphWords* Graph::words() const {
  if (slot_ == nullptr || !context_.marks.pinned()) return nullptr;
  return context_.graph_words(slot_ - journal::slots<format::Graph>().data());
}

void Graph::note_site(format::Site site) {
  if (safe::load(record_.site) == 0) safe::store(record_.site, site);
}

void Graph::set_nodes(std::span<GraphNode> nodes, std::vector<ReplayCallback> callbacks) {
  if (!callbacks.empty()) flag(format::kGraphCommunicates);
  {
    const std::lock_guard lock(mutex_);
    callbacks_ = std::move(callbacks);
    if (!loader::if_memory_allows([&] { nodes_.reserve(nodes.size()); })) return flag(format::kGraphIncomplete);
    for (GraphNode& node : nodes) {
      node.record.graph = id();
      format::GraphNode* slot = slot_ != nullptr ? for_process<Recycler<format::GraphNode>>().take() : nullptr;
      if (slot != nullptr) journal::commit(*slot, node.record, &format::GraphNode::graph);
      if (slot == nullptr) flag(format::kGraphIncomplete);
      nodes_.push_back({slot, std::move(node.pointers)});
      kernels_ += node.record.kind == format::LaunchKind::kKernel ? 1 : 0;
      note_site(node.record.site);
    }
    safe::store(record_.nodes, static_cast<uint32_t>(nodes.size()));
  }
  loader::if_memory_allows([&] {
    const std::shared_ptr<Graph> self = shared_from_this();
    for (size_t position = 0; position < nodes_.size(); ++position) {
      note_graph_use(nodes_[position].pointers, self, position);
    }
  });
}

void Graph::add_mark(uint32_t position, bool plain, uint8_t ahead) {
  const std::lock_guard lock(mutex_);
  if (position + ahead >= nodes_.size() || nodes_[position].record == nullptr) return;
  safe::set_bits(nodes_[position].record->flags, format::kMarkAfter | (plain ? format::kPlainMark : 0));
  if (format::GraphNode* waiter = ahead != 0 ? nodes_[position + ahead].record : nullptr) waiter->awaits = ahead;
}

void Graph::clear_marks() {
  const std::lock_guard lock(mutex_);
  for (const Node& node : nodes_) {
    if (node.record == nullptr) continue;
    safe::clear_bits(node.record->flags, format::kMarkAfter | format::kPlainMark);
    node.record->awaits = 0;
  }
}

void Graph::node_changed(uint32_t position, GraphNode* work) {
  const std::lock_guard lock(mutex_);
  if (position >= nodes_.size()) return;
  Node& node = nodes_[position];
  node.changed = true;
  node.pointers = work != nullptr ? std::move(work->pointers) : std::vector<uint64_t>();
  publish_frees(node);
  if (node.record == nullptr || node.record->kind != format::LaunchKind::kKernel) return;
  const format::GraphNode now = work != nullptr ? work->record : format::GraphNode{.kind = format::LaunchKind::kGraph};
  if (now.name != node.record->name) safe::store(record_.edited, static_cast<uint32_t>(replays()));
  format::GraphNode changed = *node.record;
  changed.kind = now.kind;
  changed.name = now.name;
  changed.flags |= now.flags & format::kManyThreads;
  if (now.site != 0) changed.site = now.site;
  journal::commit(*node.record, changed, &format::GraphNode::graph);
}

void Graph::memory_freed(uint32_t position, const format::Memory& freed) {
  const std::lock_guard lock(mutex_);
  ++frees_.try_emplace(freed.seq, Free{freed}).first->second.nodes;
  ++nodes_[position].frees;
  publish_frees(nodes_[position]);
}

void Graph::memory_restored(uint32_t position, uint64_t seq) {
  const std::lock_guard lock(mutex_);
  if (const auto free = frees_.find(seq); --free->second.nodes == 0) frees_.erase(free);
  --nodes_[position].frees;
  publish_frees(nodes_[position]);
}

void Graph::publish_frees(const Node& node) {
  const format::Memory newest = frees_.empty() ? format::Memory{} : frees_.rbegin()->second.record;
  if (record_.freed.seq != newest.seq) journal::commit(record_.freed, newest, &format::Memory::seq);
  if (node.record == nullptr) return;
  if (node.frees != 0 && !node.changed) return safe::set_bits(node.record->flags, format::kUsesFreed);
  safe::clear_bits(node.record->flags, format::kUsesFreed);
}

uint64_t Graph::begin_replay() { return safe::add(record_.replays); }

void Graph::end_replay(bool accepted, const Position& position) {
  if (!accepted) {
    // A replay that met a sticky error keeps its number: it may be the one that faulted.
    if (safe::load(context_.record->error) == 0) safe::add(record_.replays, -1);
    return;
  }
  const std::lock_guard lock(mutex_);
  safe::add(journal::coverage().replayed_kernels, kernels_);
  for (const ReplayCallback& callback : callbacks_) callback(id(), position);
}

// A graph that the job has destroyed may still be running, so this goes by the journal's slots.
void Graph::save_marks(const Context& context) {
  const auto graphs = journal::slots<format::Graph>();
  const size_t used = std::min<size_t>(graphs.size(), safe::load(journal::section<format::Graph>().claimed));
  for (size_t slot = 0; slot < used; ++slot) {
    format::Graph& graph = graphs[slot];
    if (safe::load(graph.id) == 0 || graph.context != context.id()) continue;
    for (size_t lane = 0; lane < format::kGraphLanes; ++lane) {
      const LaneWord word = read_lane(*context.graph_words(slot), lane);
      graph.passed[lane] = word.passed;
      graph.begun[lane] = word.replay;
    }
  }
}

void Graph::flag_nodes(const Context& context, const PointerTest& test) {
  const std::lock_guard list(g_list_mutex);
  for (Graph* graph = g_newest; graph != nullptr; graph = graph->older_) {
    if (&graph->context_ != &context) continue;
    const std::lock_guard lock(graph->mutex_);
    for (const Node& node : graph->nodes_) {
      const uint16_t flags = test.flags_for(node.pointers);
      if (flags != 0 && node.record != nullptr) safe::set_bits(node.record->flags, flags);
    }
  }
}

LaneWord read_lane(const GraphWords& words, size_t lane) {
  const uint64_t word = safe::racy([&] { return safe::load(words.lanes[lane]); });  // the GPU writes it
  return {static_cast<uint32_t>(word), static_cast<uint32_t>(word >> 32)};
}

}  // namespace ncclguard::progress
