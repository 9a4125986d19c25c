// Graphs and their executables. A replay queues each chain of nodes on a stream of its own, so branches overlap.
#include <algorithm>

#include "common/settings.h"
#include "driver/api.h"
#include "driver/capture.h"

namespace sim {
namespace {

struct Executable {
  Context* context;
  Graph graph;
  std::vector<StreamPtr> lanes;
  std::vector<size_t> lane_of_node;
  Position last_replay;
};
using Executables = Handles<CUgraphExec, Executable>;

struct UserObject {
  void* pointer;
  CUhostFn destroy;
  ~UserObject() { start_thread("cuda-callback", destroy, pointer); }
};
using UserObjects = Handles<CUuserObject, UserObject>;

// A node continues the lane of a dependency that is still that lane's last node.
void assign_lanes(Executable& executable) {
  std::vector<size_t> last_nodes;
  for (const Node& node : executable.graph.nodes) {
    const auto& needs = node.dependencies;
    const size_t lane =
        std::find_first_of(last_nodes.begin(), last_nodes.end(), needs.begin(), needs.end()) - last_nodes.begin();
    if (lane == last_nodes.size()) {
      last_nodes.emplace_back();
      executable.lanes.push_back(make_stream(*executable.context, CU_STREAM_NON_BLOCKING));
    }
    last_nodes[lane] = executable.lane_of_node.size();
    executable.lane_of_node.push_back(lane);
  }
}

bool same_shape(const Graph& one, const Graph& other) {
  return std::equal(one.nodes.begin(), one.nodes.end(), other.nodes.begin(), other.nodes.end(),
                    [](const Node& a, const Node& b) { return a.dependencies == b.dependencies; });
}

// A graph launched into a capture becomes a part of that capture.
void capture_replay(Stream& stream, const Graph& graph) {
  for (const Node& node : graph.nodes) capture_operation(stream, node.operation);
  auto& objects = stream.capture->graph->user_objects;
  objects.insert(objects.end(), graph.user_objects.begin(), graph.user_objects.end());
}

}  // namespace

void api::graph_clone(CUgraph* clone, CUgraph handle) {
  *clone = Graphs::table().add(std::make_shared<Graph>(*Graphs::table().at(handle)));
}

void api::graph_destroy(CUgraph handle) { Graphs::table().remove(handle); }

void api::graph_nodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  const std::vector<Node>& all = Graphs::table().at(handle)->nodes;
  *count = nodes ? std::min(*count, all.size()) : all.size();
  for (size_t index = 0; nodes && index < *count; ++index)
    nodes[index] = node_handle(index, all[index].operation.kernel);
}

void api::graph_node_type(CUgraphNode node, CUgraphNodeType* type) {
  *type = is_kernel(node) ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_EMPTY;
}

void api::graph_add_kernel(CUgraphNode* added, CUgraph handle, const CUgraphNode* dependencies, size_t count,
                           const CUDA_KERNEL_NODE_PARAMS* kernel) {
  std::vector<Node>& nodes = Graphs::table().at(handle)->nodes;
  Node node{{kernel_work(kernel->func, {kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ},
                         {kernel->blockDimX, kernel->blockDimY, kernel->blockDimZ}, kernel->sharedMemBytes,
                         kernel->kernelParams, kernel->extra)}};
  node.operation.kernel = true;
  for (size_t index = 0; index < count; ++index) {
    require(node_index(dependencies[index]) < nodes.size());
    node.dependencies.push_back(node_index(dependencies[index]));
  }
  *added = node_handle(nodes.size());
  nodes.push_back(std::move(node));
}

void api::graph_instantiate(CUgraphExec* handle, CUgraph graph, unsigned long long) {
  auto executable = make_object<Executable>(&usable_context(), *Graphs::table().at(graph));
  assign_lanes(*executable);
  *handle = Executables::table().add(executable);
}

void api::graph_instantiate_with_params(CUgraphExec* handle, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* options) {
  graph_instantiate(handle, graph, options->flags);
  options->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void api::executable_update(CUgraphExec handle, CUgraph graph_handle, CUgraphExecUpdateResultInfo* outcome) {
  auto executable = Executables::table().at(handle);
  auto graph = Graphs::table().at(graph_handle);
  const bool possible = same_shape(executable->graph, *graph);
  *outcome = {possible ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  require(possible, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  executable->graph = *graph;
}

void api::executable_destroy(CUgraphExec handle) { Executables::table().remove(handle); }

void api::executable_launch(CUgraphExec handle, CUstream stream_handle) {
  StreamPtr stream = usable_stream(stream_handle);
  auto executable = Executables::table().at(handle);
  if (stream->capture) return capture_replay(*stream, executable->graph);
  wait_for_room(stream);
  submit(stream, {.after = {executable->last_replay}});
  const Position start = end_of(stream);
  std::vector<Position> ends;
  for (const Node& node : executable->graph.nodes) {
    const StreamPtr& lane = executable->lanes[executable->lane_of_node[ends.size()]];
    Operation operation = node.operation;
    if (node.dependencies.empty()) operation.after.push_back(start);
    for (size_t dependency : node.dependencies) {
      if (ends[dependency].stream != lane) operation.after.push_back(ends[dependency]);
    }
    enqueue(lane, std::move(operation));
    ends.push_back(end_of(lane));
  }
  // User objects outlive the replays that are under way.
  Operation join{[objects = executable->graph.user_objects](Execution&) {}};
  for (const StreamPtr& lane : executable->lanes) join.after.push_back(end_of(lane));
  enqueue(stream, std::move(join));
  executable->last_replay = end_of(stream);
}

void api::user_object_create(CUuserObject* handle, void* pointer, CUhostFn destroy, unsigned references, unsigned) {
  require(references == 1, CUDA_ERROR_NOT_SUPPORTED);
  *handle = UserObjects::table().add(make_object<UserObject>(pointer, destroy));
}

void api::graph_retain_user_object(CUgraph graph, CUuserObject handle, unsigned, unsigned flags) {
  Graphs::table().at(graph)->user_objects.push_back(UserObjects::table().at(handle));
  if (flags & CU_GRAPH_USER_OBJECT_MOVE) UserObjects::table().remove(handle);
}

}  // namespace sim
