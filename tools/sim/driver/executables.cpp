// Executable graphs. A replay queues each chain of nodes on a stream of its own, so branches overlap.
#include <algorithm>
#include <map>

#include "driver/api.h"
#include "driver/capture.h"

namespace sim {
namespace {

constexpr size_t kMultiprocessors = 132;
constexpr size_t kNoStep = SIZE_MAX;

struct Step {
  Operation operation;
  std::vector<size_t> needs;  // earlier steps
  CUgraphNode handle;
  bool enabled = true;
};

// A graph's nodes with those of its child graphs, in the order in which an update pairs them: from the exits, by the
// order of each node's dependencies.
struct Flattened {
  explicit Flattened(const Graph& graph) { add_graph(graph, {}); }

  std::vector<Step> steps;
  std::vector<std::shared_ptr<void>> user_objects;

 private:
  // Returns the steps of its exits.
  std::vector<size_t> add_graph(const Graph& graph, const std::vector<size_t>& before) {
    user_objects.insert(user_objects.end(), graph.user_objects.begin(), graph.user_objects.end());
    std::vector<bool> needed(graph.nodes.size());
    for (const Node& node : graph.nodes) {
      for (const size_t dependency : node.dependencies) needed[dependency] = true;
    }
    std::vector<size_t> step_of(graph.nodes.size(), kNoStep);
    std::vector<size_t> exits;
    for (const size_t exit : graph.live_nodes()) {
      if (needed[exit]) continue;
      for (std::vector<size_t> path{exit}; !path.empty();) {
        const Node& node = graph.nodes[path.back()];
        const auto next = std::ranges::find(node.dependencies, kNoStep, [&](size_t it) { return step_of[it]; });
        require(path.size() <= graph.nodes.size());
        if (next != node.dependencies.end()) {
          path.push_back(*next);
          continue;
        }
        std::vector<size_t> needs = node.dependencies.empty() ? before : std::vector<size_t>();
        for (const size_t dependency : node.dependencies) needs.push_back(step_of[dependency]);
        if (node.child && !node.child->nodes.empty()) needs = add_graph(*node.child, needs);
        step_of[path.back()] = steps.size();
        steps.push_back({node.operation, needs, node.handle});
        path.pop_back();
      }
      exits.push_back(step_of[exit]);
    }
    return exits;
  }
};

struct Executable {
  Context* context;
  Flattened graph;
  unsigned long long flags;
  std::map<CUgraphNode, size_t> step_of;  // the nodes of the graph that it was made from
  std::vector<StreamPtr> lanes;
  StreamPosition last_replay;

  Step& step(CUgraphNode node) {
    require(step_of.contains(node));
    return graph.steps[step_of[node]];
  }
  int priority_of(const Step& step) const {
    const bool own = step.operation.kernel && (flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) != 0;
    return own ? step.operation.kernel->priority : 0;
  }
};
using Executables = Handles<CUgraphExec, Executable>;

bool is_instant(const Step& step) {
  const auto& kernel = step.operation.kernel;
  return kernel && is_built_in(*kernel) && kernel->call.grid.x * kernel->call.block.x == 1;
}

bool fills_gpu(const Step& step) {
  return step.operation.kernel && step.operation.kernel->call.grid.x >= kMultiprocessors;
}

// Threads take no account of how long a kernel needs to start. On a GPU, a built-in kernel of one thread ends before
// its siblings get anywhere, unless one of them fills the GPU and has no lower priority.
std::vector<std::vector<size_t>> order_siblings(const Executable& executable) {
  const std::vector<Step>& steps = executable.graph.steps;
  std::vector<std::vector<size_t>> needs(steps.size());
  std::vector<std::vector<size_t>> followers(steps.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    needs[index] = steps[index].needs;
    for (const size_t need : steps[index].needs) followers[need].push_back(index);
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!is_instant(steps[index]) || !steps[index].enabled || steps[index].needs.empty()) continue;
    for (const size_t sibling : followers[steps[index].needs[0]]) {
      const Step& other = steps[sibling];
      if (is_instant(other) || other.operation.programmatic || std::ranges::count(other.needs, index) != 0) continue;
      const bool starves = fills_gpu(other) && executable.priority_of(other) <= executable.priority_of(steps[index]);
      needs[starves ? index : sibling].push_back(starves ? sibling : index);
    }
  }
  return needs;
}

class Replay {
 public:
  Replay(Executable& executable, StreamPosition start)
      : executable_(executable), start_(std::move(start)), needs_(order_siblings(executable)), ends_(needs_.size()) {}

  void queue_all() {
    std::vector<size_t> path;
    for (size_t index = needs_.size(); index-- > 0;) path.push_back(index);
    while (!path.empty()) {
      const size_t index = path.back();
      const auto next = std::ranges::find_if(needs_[index], [&](size_t need) { return !ends_[need].stream; });
      if (next != needs_[index].end()) {
        path.push_back(*next);
        continue;
      }
      if (!ends_[index].stream) queue(index);
      path.pop_back();
    }
  }

 private:
  // A step continues the lane of one that it needs, if that is still the lane's last.
  const StreamPtr& lane_for(size_t index) {
    const std::vector<Step>& steps = executable_.graph.steps;
    const auto continues = [&](size_t last) {
      return std::ranges::count(steps[index].needs, last) != 0 && is_instant(steps[last]) == is_instant(steps[index]);
    };
    const size_t lane = std::ranges::find_if(lasts_, continues) - lasts_.begin();
    if (lane == lasts_.size()) lasts_.emplace_back();
    if (lane == executable_.lanes.size()) {
      executable_.lanes.push_back(make_stream(*executable_.context, CU_STREAM_NON_BLOCKING));
    }
    lasts_[lane] = index;
    return executable_.lanes[lane];
  }

  void queue(size_t index) {
    const Step& step = executable_.graph.steps[index];
    const StreamPtr& lane = lane_for(index);
    Operation operation = step.enabled ? step.operation : Operation{};
    if (needs_[index].empty()) operation.after.push_back(start_);
    for (const size_t need : needs_[index]) {
      if (ends_[need].stream != lane) operation.after.push_back(ends_[need]);
    }
    enqueue(lane, std::move(operation));
    ends_[index] = end_of(lane);
  }

  Executable& executable_;
  const StreamPosition start_;
  const std::vector<std::vector<size_t>> needs_;
  std::vector<StreamPosition> ends_;
  std::vector<size_t> lasts_;  // by lane
};

// A graph launched into a capture becomes a part of that capture.
void capture_replay(Stream& stream, const Flattened& graph) {
  for (const Step& step : graph.steps) capture_operation(stream, step.operation);
  auto& objects = stream.capture->graph->user_objects;
  objects.insert(objects.end(), graph.user_objects.begin(), graph.user_objects.end());
}

}  // namespace

void api::graph_instantiate(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  auto executable = make_object<Executable>(&usable_context(), Flattened(*Graphs::table().at(graph)), flags);
  for (const Step& step : executable->graph.steps) executable->step_of.emplace(step.handle, executable->step_of.size());
  *handle = Executables::table().add(executable);
}

void api::graph_instantiate_with_params(CUgraphExec* handle, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* options) {
  graph_instantiate(handle, graph, options->flags);
  options->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void api::executable_update(CUgraphExec handle, CUgraph graph, CUgraphExecUpdateResultInfo* outcome) {
  auto executable = Executables::table().at(handle);
  const std::vector<Step>& old = executable->graph.steps;
  Flattened next(*Graphs::table().at(graph));
  *outcome = {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  require(next.steps.size() == old.size(), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  for (size_t index = 0; index < old.size(); ++index) {
    Step& step = next.steps[index];
    outcome->errorNode = step.handle;
    require(step.needs == old[index].needs && step.operation.type == old[index].operation.type &&
                executable->priority_of(step) == executable->priority_of(old[index]),
            CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    step.enabled = old[index].enabled;
  }
  *outcome = {CU_GRAPH_EXEC_UPDATE_SUCCESS};
  executable->graph = std::move(next);
}

void api::executable_set_kernel(CUgraphExec handle, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  Operation& operation = Executables::table().at(handle)->step(node).operation;
  require(operation.kernel != nullptr);
  const bool programmatic = operation.programmatic;
  operation = kernel_operation(*launch, operation.kernel->priority);
  operation.programmatic = programmatic;
}

void api::executable_enable(CUgraphExec handle, CUgraphNode node, unsigned enabled) {
  Executables::table().at(handle)->step(node).enabled = enabled != 0;
}

void api::executable_is_enabled(CUgraphExec handle, CUgraphNode node, unsigned* enabled) {
  *enabled = Executables::table().at(handle)->step(node).enabled ? 1 : 0;
}

void api::executable_flags(CUgraphExec handle, cuuint64_t* flags) { *flags = Executables::table().at(handle)->flags; }

void api::executable_destroy(CUgraphExec handle) { Executables::table().remove(handle); }

void api::executable_launch(CUgraphExec handle, CUstream stream_handle) {
  StreamPtr stream = usable_stream(stream_handle);
  auto executable = Executables::table().at(handle);
  if (stream->capture) return capture_replay(*stream, executable->graph);
  wait_for_room(stream);
  submit(stream, {.after = {executable->last_replay}});
  Replay(*executable, end_of(stream)).queue_all();
  // User objects outlive the replays that are under way.
  Operation join{[objects = executable->graph.user_objects](Execution&) {}};
  for (const StreamPtr& lane : executable->lanes) join.after.push_back(end_of(lane));
  enqueue(stream, std::move(join));
  executable->last_replay = end_of(stream);
}

}  // namespace sim
