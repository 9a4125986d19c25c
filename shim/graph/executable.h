// One of the job's executable graphs. The driver made it from a graph with marks, and the job must not notice.
#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/marked_graph.h"

namespace ncclguard::graph {

// A graph as it is about to be instantiated, or to update an executable.
struct Version {
  std::optional<Outline> outline;  // empty where it could not be read
  std::shared_ptr<progress::Graph> record;
  std::vector<progress::ReplayCallback> callbacks;
  std::vector<uint32_t> positions;      // by step
  bool differs = false;                 // so much that it cannot update the executable
  std::unique_ptr<MarkedGraph> marked;  // null where the driver is to get the job's own graph
};

// Only `describe` and the `prepare` functions need the heap. They come before the driver's call, and the rest after it.
class Executable {
 public:
  Executable(CUgraph graph, progress::Context& context, uint64_t flags)
      : source_(graph), context_(&context), flags_(flags) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  Version prepare(bool may_add_flags);
  // The flags that the marks need, and that the job did not give.
  [[nodiscard]] uint64_t added_flags() const { return added_flags_; }
  void forgo_marks(Version& version);  // the driver refused them
  void instantiated(CUgraphExec handle, Version& version);

  // An executable with marks takes only a graph with the same marks.
  [[nodiscard]] bool has_marks() const { return !marks_.empty(); }
  Version describe(CUgraph graph);
  void prepare_update(CUgraph graph, Version& version);
  void updated(Version& version, format::Nanos started);
  // Whether updates come so often that adding marks to each slows the job.
  [[nodiscard]] bool is_updated_too_often();
  // A new executable without marks, which can take this one's place and be updated from `graph`. Null on failure.
  CUgraphExec make_stand_in(CUgraph graph);
  void use_stand_in(CUgraphExec stand_in);

  // What the driver knows the job's handles by.
  [[nodiscard]] CUgraphExec real_handle() const { return stand_in_ != nullptr ? stand_in_.load() : handle_; }
  [[nodiscard]] CUgraphNode real_node(CUgraphNode node);

  // `launch` is null for a node that is no kernel.
  void node_changed(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch);
  void child_changed(CUgraphNode node, CUgraph child);
  void node_switched() { switched_ = true; }
  void source_destroyed();
  void context_destroyed();

  // Thins the marks if the replays so far were too short for them. Null where its last update went unrecorded.
  std::shared_ptr<progress::Graph> begin_replay();
  void replayed(const progress::Position& position);
  // The marks may have run in a replay that has no number, and would then tell of the wrong ones.
  void replay_uncounted();
  // It is about to be launched on a stream with a priority, which an added flag would override.
  void keep_stream_priority();

  [[nodiscard]] CUgraph source() const { return source_; }
  [[nodiscard]] const progress::Context& context() const { return *context_; }

 private:
  std::optional<Density> choose_density(const Outline& outline, bool is_clone, bool may_add_flags);
  void adopt(Version& version);
  void enable_mark(size_t index, bool enabled);
  void allow(const Allowance& allowance);
  void publish_marks();
  void drop_marks();
  void release_clone();
  [[nodiscard]] bool is_idle() const { return !last_replay_ || last_replay_.finished(); }
  CUgraphExec instantiate_plainly(CUgraph graph);

  std::mutex mutex_;
  std::atomic<CUgraph> source_;  // null once the job has destroyed it
  progress::Context* context_;
  const uint64_t flags_;
  uint64_t added_flags_ = 0;
  CUgraphExec handle_ = nullptr;
  std::atomic<CUgraphExec> stand_in_{nullptr};

  std::shared_ptr<progress::Graph> record_;
  std::vector<uint32_t> positions_;                  // in `record_`, by step
  std::unordered_map<CUgraphNode, uint32_t> steps_;  // the nodes of `source_`
  std::unique_ptr<MarkedGraph> clone_;               // what it was made from, while that is needed
  progress::Position last_replay_;

  std::vector<Mark> marks_;
  int urgent_priority_ = 0;
  size_t charged_marks_ = 0;
  bool in_line_ = false;
  bool marks_in_doubt_ = false;
  Allowance allowance_;
  format::Nanos shortest_replay_ = 0;  // of those by which the allowance was set
  bool communicates_ = false;
  bool replaced_ = false;  // the work that it was made from, or a child graph of that
  bool edited_ = false;
  bool stand_in_failed_ = false;

  std::atomic<bool> switched_{false};  // the job has enabled or disabled a node
  uint64_t updates_ = 0;
  format::Nanos updating_since_ = 0;
  format::Nanos update_time_ = 0;
};

// Nodes of a graph run at their stream's priority, unless a flag gives each its own. The shim adds that flag only while
// no stream has a priority to lose.
void stream_has_priority();

// The job can call this function for executables, which the shim has no hook for. So the job's own handles must stay
// valid for the driver, and if it is an update, the executable must have no marks.
void note_unknown_call(std::string_view name);

}  // namespace ncclguard::graph
