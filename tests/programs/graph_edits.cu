// Healthy programs that look at their graphs and change them. Each prints what it sees.
#include <dlfcn.h>

#include "graphs.cuh"

namespace {

constexpr int kKernels = 20;
constexpr int kReplays = 6;

struct Setting {
  int* values = allocate<int>(4);
  cudaStream_t stream = new_stream();

  Setting() {
    CHECK(cudaMemset(values, 0, 4 * sizeof(int)));
    CHECK(cudaDeviceSynchronize());
  }

  // One by one, so that the shim gets to thin its marks.
  void run(cudaGraphExec_t executable) const {
    for (int i = 0; i < kReplays; ++i) replay(executable, stream, 1);
    std::printf("values %d %d %d\n", read_counter(values), read_counter(values + 1), read_counter(values + 2));
  }
};

void show(cudaGraph_t graph) {
  size_t edges = 0;
  for (cudaGraphNode_t node : nodes_of(graph)) {
    size_t count = 0;
#if CUDART_VERSION >= 13000
    CHECK(cudaGraphNodeGetDependencies(node, nullptr, nullptr, &count));
#else
    CHECK(cudaGraphNodeGetDependencies(node, nullptr, &count));
#endif
    edges += count;
  }
  std::printf("%zu nodes, %zu edges\n", nodes_of(graph).size(), edges);
}

void update(cudaGraphExec_t executable, cudaGraph_t graph) {
  cudaGraphExecUpdateResultInfo outcome{};
  const cudaError_t error = cudaGraphExecUpdate(executable, graph, &outcome);
  const Nodes own = nodes_of(graph);
  const bool foreign = outcome.errorNode != nullptr && std::count(own.begin(), own.end(), outcome.errorNode) == 0;
  std::printf("update %d, result %d, foreign node %d\n", error, outcome.result, foreign ? 1 : 0);
  cudaGetLastError();
}

void counts() {
  const Setting it;
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  show(graph);
  cudaGraphExec_t executable = executable_of(graph);
  show(graph);
  unsigned long long flags = 1;
  CHECK(cudaGraphExecGetFlags(executable, &flags));
  std::printf("flags %llu\n", flags);
  it.run(executable);
  it.run(executable_of(graph));
}

void sets_nodes() {
  const Setting it;
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  cudaGraphExec_t executable = executable_of(graph);
  const Nodes nodes = nodes_of(graph);
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes[3], KernelNode(add, it.values, 1).launch()));
  it.run(executable);
  CHECK(cudaGraphNodeSetEnabled(executable, nodes[8], 0));
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes[3], KernelNode(add, it.values, 2).launch()));
  unsigned enabled = 1;
  CHECK(cudaGraphNodeGetEnabled(executable, nodes[8], &enabled));
  std::printf("enabled %u\n", enabled);
  it.run(executable);
}

void sets_an_inner_node() {
  const Setting it;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t first = add_node(graph, {}, {add, it.values, 0});
  cudaGraphNode_t child = add_child(graph, {first}, chain(3, it.values, it.stream));
  add_node(graph, {child}, {add, it.values, 0});
  cudaGraphExec_t executable = executable_of(graph);
  cudaGraph_t inner = nullptr;
  CHECK(cudaGraphChildGraphNodeGetGraph(child, &inner));
  SHOW(cudaGraphExecKernelNodeSetParams(executable, nodes_of(inner)[1], KernelNode(add, it.values, 1).launch()));
  show(graph);
  it.run(executable);
}

// A short branch and a long one, made in either order.
cudaGraph_t diamond(const Setting& it, size_t index, bool long_first) {
  cudaGraph_t graph = new_graph();
  const KernelNode kernel(add, it.values, index);
  cudaGraphNode_t root = add_node(graph, {}, kernel);
  cudaGraphNode_t brief = long_first ? nullptr : add_node(graph, {root}, kernel);
  cudaGraphNode_t lengthy = root;
  for (int i = 0; i < kKernels; ++i) lengthy = add_node(graph, {lengthy}, kernel);
  if (long_first) brief = add_node(graph, {root}, kernel);
  add_node(graph, {brief, lengthy}, kernel);
  return graph;
}

void updates() {
  const Setting it;
  cudaGraph_t first = diamond(it, 0, false);
  cudaGraphExec_t executable = executable_of(first);
  it.run(executable);
  cudaGraph_t second = diamond(it, 1, true);
  update(executable, second);
  show(second);
  it.run(executable);
  update(executable, chain(kKernels, it.values, it.stream));
  update(executable, chain(kKernels + 3, it.values, it.stream));
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes_of(first)[0], KernelNode(add, it.values, 2).launch()));
  it.run(executable);
}

void updates_at_every_step() {
  constexpr int kSteps = 40;
  const Setting it;
  cudaGraph_t first = chain(kKernels, it.values, it.stream);
  cudaGraphExec_t executable = executable_of(first);
  for (int step = 0; step < kSteps; ++step) {
    cudaGraph_t next = chain(kKernels, it.values + step % 2, it.stream);
    update(executable, next);
    CHECK(cudaGraphDestroy(next));
    replay(executable, it.stream, 1);
  }
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes_of(first)[0], KernelNode(add, it.values, 2).launch()));
  it.run(executable);
  CHECK(cudaGraphExecDestroy(executable));
}

void updates_from_itself() {
  const Setting it;
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  cudaGraphExec_t executable = executable_of(graph);
  for (int step = 0; step < kKernels; ++step) update(executable, graph);
  it.run(executable);
}

void gets_an_urgent_stream_later() {
  Setting it;
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  cudaGraphExec_t executable = executable_of(graph);
  it.run(executable);
  CHECK(cudaStreamCreateWithPriority(&it.stream, cudaStreamNonBlocking, -1));
  it.run(executable);
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes_of(graph)[3], KernelNode(add, it.values, 1).launch()));
  it.run(executable);
  update(executable, chain(kKernels, it.values + 2, it.stream));
  it.run(executable);
  CHECK(cudaGraphExecDestroy(executable));
}

void recaptures() {
  using Recapture = int (*)(cudaStream_t, cudaStreamCaptureMode, cudaGraph_t, void*, void*);
  const Setting it;
  const auto begin =
      reinterpret_cast<Recapture>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamBeginRecaptureToGraph"));
  if (begin == nullptr) {
    std::puts("the driver has no recapture");
    return;
  }
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  cudaGraphExec_t executable = executable_of(graph);
  it.run(executable);
  SHOW(begin(it.stream, cudaStreamCaptureModeGlobal, graph, nullptr, nullptr));
  add_times(kKernels, it.values + 1, it.stream);
  CHECK(cudaStreamEndCapture(it.stream, &graph));
  update(executable, graph);
  it.run(executable);
}

void allocates() {
  const Setting it;
  cudaGraph_t graph = capture(it.stream, cudaStreamCaptureModeGlobal, [&] {
    void* scratch = nullptr;
    CHECK(cudaMallocAsync(&scratch, sizeof(int), it.stream));
    add_times(kKernels, it.values, it.stream);
    CHECK(cudaFreeAsync(scratch, it.stream));
  });
  cudaGraphExec_t executable = executable_of(graph);
  show(graph);
  it.run(executable);
}

#if CUDART_VERSION >= 13000
void has_a_condition() {
  const Setting it;
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  cudaGraphNodeParams branch{.type = cudaGraphNodeTypeConditional};
  CHECK(cudaGraphConditionalHandleCreate(&branch.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  branch.conditional.type = cudaGraphCondTypeIf;
  branch.conditional.size = 1;
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphAddNode(&node, graph, &nodes_of(graph).back(), nullptr, 1, &branch));
  cudaGraphNode_t inner = add_node(branch.conditional.phGraph_out[0], {}, {add, it.values, 1});
  add_node(graph, {node}, {add, it.values, 0});
  cudaGraphExec_t executable = executable_of(graph);
  show(graph);
  it.run(executable);
  SHOW(cudaGraphExecKernelNodeSetParams(executable, inner, KernelNode(add, it.values, 2).launch()));
  it.run(executable);
  for (int step = 0; step < kKernels; ++step) update(executable, graph);
  show(graph);
  it.run(executable);
}
#else
void has_a_condition() {}
#endif

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"counts", counts},
                    {"sets_nodes", sets_nodes},
                    {"sets_an_inner_node", sets_an_inner_node},
                    {"updates", updates},
                    {"updates_at_every_step", updates_at_every_step},
                    {"updates_from_itself", updates_from_itself},
                    {"urgent_stream", gets_an_urgent_stream_later},
                    {"recaptures", recaptures},
                    {"allocates", allocates},
                    {"has_a_condition", has_a_condition}});
}
