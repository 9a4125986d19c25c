// An executable graph in the journal. A replay passes no launch hook, so its nodes are recorded beforehand.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "progress/arguments.h"
#include "progress/contexts.h"
#include "progress/streams.h"

namespace ncclguard::progress {

// Runs after each replay is submitted, with the graph's id and the replay's place on its stream.
using ReplayCallback = std::function<void(uint32_t graph, const Position& position)>;

struct GraphNode {
  format::GraphNode record{};
  std::vector<uint64_t> pointers;  // those of its arguments that may be some
};

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(Context& context);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] uint32_t id() const { return record_.id; }
  [[nodiscard]] uint64_t replays() const { return safe::load(record_.replays); }
  // Where its marks write. Null where the journal has no room for it.
  [[nodiscard]] GraphWords* words() const;

  void flag(uint32_t flags) { safe::set_bits(record_.flags, flags); }
  void note_site(format::Site site);  // the first one stays
  // Once, before any replay. Nodes are in the order of their positions.
  void set_nodes(std::span<GraphNode> nodes, std::vector<ReplayCallback> callbacks);
  // The node `ahead` positions further on waits for the mark, unless that is 0.
  void add_mark(uint32_t position, bool plain, uint8_t ahead);
  void clear_marks();
  // `work` is null where it is not known.
  void node_changed(uint32_t position, GraphNode* work);

  // A node is flagged until each of these frees has been made good. `seq` is that of the free.
  void memory_freed(uint32_t position, const format::Memory& freed);
  void memory_restored(uint32_t position, uint64_t seq);

  uint64_t begin_replay();
  void end_replay(bool accepted, const Position& position);

  // After a fault, for the graphs of that context.
  static void save_marks(const Context& context);
  static void flag_nodes(const Context& context, const PointerTest& test);

 private:
  struct Node {
    format::GraphNode* record = nullptr;  // null where the table had no room
    std::vector<uint64_t> pointers;
    uint32_t frees = 0;
    bool changed = false;  // the frees are those of its first arguments, and no longer count
  };
  struct Free {
    format::Memory record;
    uint32_t nodes = 0;
  };

  void publish_frees(const Node& node);

  Context& context_;
  format::Graph* const slot_;  // null where the journal's table had no room
  format::Graph unlisted_{};
  format::Graph& record_;
  Graph* newer_ = nullptr;  // in the list of all graphs
  Graph* older_ = nullptr;
  std::mutex mutex_;
  std::vector<Node> nodes_;         // by position
  std::map<uint64_t, Free> frees_;  // by seq
  uint64_t kernels_ = 0;
  std::vector<ReplayCallback> callbacks_;
};

LaneWord read_lane(const GraphWords& words, size_t lane);

}  // namespace ncclguard::progress
