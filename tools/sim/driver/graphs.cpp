#include "driver/graphs.h"

#include <algorithm>

#include "common/settings.h"
#include "driver/api.h"

namespace sim {
namespace {

struct NodePlace {
  Graph* graph;
  size_t index;
};
using Nodes = Handles<CUgraphNode, NodePlace>;

struct UserObject {
  void* pointer;
  CUhostFn destroy;
  ~UserObject() { start_thread("cuda-callback", destroy, pointer); }
};
using UserObjects = Handles<CUuserObject, UserObject>;

Node& node_at(CUgraphNode handle) {
  const auto place = Nodes::table().at(handle);
  return place->graph->nodes[place->index];
}

const KernelLaunch& kernel_at(CUgraphNode handle) {
  require(node_at(handle).operation.kernel != nullptr);
  return *node_at(handle).operation.kernel;
}

size_t index_in(const Graph& graph, CUgraphNode handle) {
  const auto place = Nodes::table().at(handle);
  require(place->graph == &graph);
  return place->index;
}

CUgraphNode add_node(CUgraph handle, const CUgraphNode* dependencies, size_t count, Node node) {
  Graph& graph = *Graphs::table().at(handle);
  for (size_t index = 0; index < count; ++index) node.dependencies.push_back(index_in(graph, dependencies[index]));
  return graph.handle_of(graph.add(std::move(node)));
}

std::shared_ptr<Graph> clone_of(const Graph& graph) {
  require(!graph.has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  auto clone = std::make_shared<Graph>(graph);
  Graphs::table().add(clone);
  return clone;
}

}  // namespace

Graph::Graph(const Graph& original) : user_objects(original.user_objects) {
  for (Node node : original.nodes) {
    node.original = node.handle;
    if (node.child) node.child = clone_of(*node.child);
    add(std::move(node));
  }
}

Graph::~Graph() {
  for (const Node& node : nodes) {
    if (!node.removed) Nodes::table().forget(node.handle);
    if (node.child) Graphs::table().forget(reinterpret_cast<CUgraph>(node.child.get()));
  }
}

size_t Graph::add(Node node) {
  node.handle = node.removed ? nullptr : Nodes::table().add(make_object<NodePlace>(this, nodes.size()));
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

std::vector<size_t> Graph::live_nodes() const {
  std::vector<size_t> live;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (!nodes[index].removed) live.push_back(index);
  }
  return live;
}

bool Graph::has_memory_nodes() const {
  return std::ranges::any_of(nodes, [](const Node& node) {
    return node.operation.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || node.operation.type == CU_GRAPH_NODE_TYPE_MEM_FREE;
  });
}

Operation kernel_operation(const CUDA_KERNEL_NODE_PARAMS& launch, int priority) {
  return kernel_operation(launch.func, {launch.gridDimX, launch.gridDimY, launch.gridDimZ},
                          {launch.blockDimX, launch.blockDimY, launch.blockDimZ}, launch.sharedMemBytes,
                          launch.kernelParams, launch.extra, priority);
}

void api::graph_create(CUgraph* handle, unsigned) { *handle = Graphs::table().add(std::make_shared<Graph>()); }

void api::graph_clone(CUgraph* clone, CUgraph handle) {
  *clone = reinterpret_cast<CUgraph>(clone_of(*Graphs::table().at(handle)).get());
}

void api::graph_destroy(CUgraph handle) { Graphs::table().remove(handle); }

void api::graph_nodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  const auto graph = Graphs::table().at(handle);
  const std::vector<size_t> all = graph->live_nodes();
  *count = nodes ? std::min(*count, all.size()) : all.size();
  for (size_t index = 0; nodes && index < *count; ++index) nodes[index] = graph->handle_of(all[index]);
}

void api::graph_add_kernel(CUgraphNode* added, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                           const CUDA_KERNEL_NODE_PARAMS* launch) {
  *added = add_node(graph, dependencies, count, {kernel_operation(*launch, 0)});
}

void api::graph_add_kernel_v1(CUgraphNode* added, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS_v1* launch) {
  CUDA_KERNEL_NODE_PARAMS whole{};
  std::memcpy(&whole, launch, sizeof *launch);
  graph_add_kernel(added, graph, dependencies, count, &whole);
}

void api::graph_add_child(CUgraphNode* added, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                          CUgraph child) {
  *added = add_node(graph, dependencies, count,
                    {{.type = CU_GRAPH_NODE_TYPE_GRAPH}, {}, clone_of(*Graphs::table().at(child))});
}

void api::graph_add_edges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to, size_t count) {
  Graph& graph = *Graphs::table().at(handle);
  for (size_t edge = 0; edge < count; ++edge) {
    graph.nodes[index_in(graph, to[edge])].dependencies.push_back(index_in(graph, from[edge]));
  }
}

void api::node_destroy(CUgraphNode handle) {
  const auto place = Nodes::table().at(handle);
  require(!place->graph->has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  for (Node& node : place->graph->nodes) std::erase(node.dependencies, place->index);
  node_at(handle).dependencies.clear();
  node_at(handle).removed = true;
  Nodes::table().remove(handle);
}

void api::node_type(CUgraphNode node, CUgraphNodeType* type) { *type = node_at(node).operation.type; }

void api::node_dependencies(CUgraphNode handle, CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
  const Graph& graph = *Nodes::table().at(handle)->graph;
  const Node& node = node_at(handle);
  *count = nodes ? std::min(*count, node.dependencies.size()) : node.dependencies.size();
  for (size_t index = 0; nodes && index < *count; ++index) {
    nodes[index] = graph.handle_of(node.dependencies[index]);
    const bool programmatic = node.operation.programmatic && graph.nodes[node.dependencies[index]].operation.kernel;
    require(edges || !programmatic, CUDA_ERROR_LOSSY_QUERY);
    if (edges)
      edges[index] = programmatic ? CUgraphEdgeData{1, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC} : CUgraphEdgeData{};
  }
}

void api::node_dependencies_v1(CUgraphNode handle, CUgraphNode* nodes, size_t* count) {
  node_dependencies(handle, nodes, nullptr, count);
}

void api::node_in_clone(CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  const std::vector<Node>& nodes = Graphs::table().at(clone)->nodes;
  const size_t index = Nodes::table().at(original)->index;
  require(index < nodes.size() && nodes[index].original == original && !nodes[index].removed);
  *found = nodes[index].handle;
}

void api::node_child(CUgraphNode node, CUgraph* child) {
  require(node_at(node).child != nullptr);
  *child = reinterpret_cast<CUgraph>(node_at(node).child.get());
}

void api::node_kernel(CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS* launch) {
  const KernelCall& call = kernel_at(handle).call;
  std::vector<void*>& arguments = node_at(handle).answered_arguments;
  arguments.clear();
  for (const Parameter& parameter : call.image->parameters) {
    arguments.push_back(const_cast<std::byte*>(&call.arguments[parameter.offset]));
  }
  *launch = {
      kernel_at(handle).function, call.grid.x,     call.grid.y, call.grid.z, call.block.x, call.block.y, call.block.z,
      call.shared_bytes,          arguments.data()};
}

void api::node_attribute(CUgraphNode node, CUkernelNodeAttrID attribute, CUkernelNodeAttrValue* value) {
  require(attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY, CUDA_ERROR_NOT_SUPPORTED);
  value->priority = kernel_at(node).priority;
}

void api::node_set_attribute(CUgraphNode node, CUkernelNodeAttrID attribute, const CUkernelNodeAttrValue* value) {
  require(attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY, CUDA_ERROR_NOT_SUPPORTED);
  const KernelLaunch& launch = kernel_at(node);
  node_at(node).operation.kernel = make_object<KernelLaunch>(launch.function, launch.call, value->priority);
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
