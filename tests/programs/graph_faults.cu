// One kernel of a graph faults, in graphs that are made in every way.
#include "graphs.cuh"

__global__ void scatter_rows(int* values, const size_t* index) { values[*index] = 1; }

__global__ void pause_briefly(int* values) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  __nanosleep(20'000);
  cudaGridDependencySynchronize();
#endif
  atomicAdd(values, 1);
}

// Its launches differ in name, so that they count as different candidates.
template <int kNumber>
__global__ void tiny(int* values) {
  atomicAdd(values, kNumber);
}

namespace {

constexpr int kKernels = 20;
constexpr unsigned kManyBlocks = 264;
constexpr unsigned kManyThreads = 1024;

struct Setting {
  int* values = new_counter();
  size_t* index = allocate<size_t>(1);
  cudaStream_t stream = new_stream();

  Setting() { set_index(0); }

  void set_index(size_t value) const {
    CHECK(cudaMemcpy(index, &value, sizeof value, cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
  }

  void scatter() const { scatter_rows<<<1, 1, 0, stream>>>(values, index); }  // [scatter]

  template <class Work>
  cudaGraph_t captured(Work work) const {
    return capture(stream, cudaStreamCaptureModeGlobal, work);
  }

  cudaGraph_t around_scatter() const {
    return captured([&] {
      add_times(kKernels, values, stream);
      scatter();
      add_times(kKernels, values, stream);
    });
  }

  void fault_after(int replays, cudaGraphExec_t executable) const {
    for (int i = 0; i < replays; ++i) replay(executable, stream, 1);
    set_index(kWild);
    replay(executable, stream, 2);
  }
};

cudaGraph_t around(const KernelNode& kernel, const Setting& it) {
  cudaGraph_t graph = new_graph();
  Nodes last;
  for (int i = 0; i < kKernels; ++i) last = {add_node(graph, last, {add, it.values, 0})};
  add_node(graph, {add_node(graph, last, kernel)}, {add, it.values, 0});
  return graph;
}

void captured() {
  const Setting it;
  it.fault_after(1, instantiate(it.around_scatter()));
}

void cloned() {
  const Setting it;
  cudaGraph_t clone = nullptr;
  CHECK(cudaGraphClone(&clone, it.around_scatter()));
  it.fault_after(1, instantiate(clone));
}

void updated() {
  const Setting it;
  cudaGraphExec_t executable = instantiate(chain(2 * kKernels + 1, it.values, it.stream));
  replay(executable, it.stream, 1);
  cudaGraphExecUpdateResultInfo outcome;
  CHECK(cudaGraphExecUpdate(executable, it.around_scatter(), &outcome));
  it.fault_after(1, executable);
}

void beside_memsets() {
  const Setting it;
  it.fault_after(1, instantiate(it.captured([&] {
                   add_times(kKernels - 1, it.values, it.stream);
                   CHECK(cudaMemsetAsync(it.values, 0, sizeof(int), it.stream));
                   it.scatter();
                   CHECK(cudaMemsetAsync(it.values, 0, sizeof(int), it.stream));
                   add_times(kKernels, it.values, it.stream);
                 })));
}

void after_a_join() {
  const Setting it;
  cudaStream_t side = new_stream();
  it.fault_after(1, instantiate(it.captured([&] {
                   order_after(side, it.stream);
                   add_times(kKernels / 2, it.values, side);
                   add_times(kKernels / 2, it.values, it.stream);
                   order_after(it.stream, side);
                   it.scatter();
                   order_after(side, it.stream);
                   add_times(kKernels, it.values, side);
                   add_times(kKernels, it.values, it.stream);
                   order_after(it.stream, side);
                 })));
}

void between_collectives() {
  Member me;
  Setting it;
  it.stream = me.stream;
  float* buffer = me.new_buffer(kKernels);
  const auto reduce = [&] {
    CHECK(ncclAllReduce(buffer, buffer, kKernels, ncclFloat, ncclMax, me.communicator, me.stream));
  };
  reduce();
  CHECK(cudaStreamSynchronize(me.stream));
  cudaGraphExec_t executable = instantiate(it.captured([&] {
    add_times(kKernels - 1, it.values, it.stream);
    reduce();
    it.scatter();
    reduce();
    add_times(2, it.values, it.stream);
  }));
  replay(executable, it.stream, 1);
  if (me.rank == 1) it.set_index(kWild);
  replay(executable, it.stream, 1);
}

void node_by_node() {
  const Setting it;
  replay(instantiate(around({store_at, it.values, kWild}, it)), it.stream, 1);
}

void node_set() {
  const Setting it;
  cudaGraph_t graph = around({add, it.values, 0}, it);
  cudaGraphExec_t executable = executable_of(graph);
  replay(executable, it.stream, 1);
  const KernelNode wild(store_at, it.values, kWild);
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes_of(graph)[kKernels], wild.launch()));
  replay(executable, it.stream, 1);
}

// Every thread faults in its first instruction.
void fills_the_gpu() {
  const Setting it;
  replay(instantiate(around({store_at, it.values, kWild, kManyBlocks, kManyThreads}, it)), it.stream, 1);
}

// Marks cannot have a priority unless the graph loses its stream's.
template <bool kStreamFirst>
void on_an_urgent_stream() {
  Setting it;
  const auto make_stream = [&] { CHECK(cudaStreamCreateWithPriority(&it.stream, cudaStreamNonBlocking, -1)); };
  if (kStreamFirst) make_stream();
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t first = add_node(graph, {}, {add, it.values, 0});
  add_node(graph, {first}, {store_at, it.values, kWild, kManyBlocks, kManyThreads});
  cudaGraphExec_t executable = instantiate(graph);
  if (!kStreamFirst) make_stream();
  replay(executable, it.stream, 1);
}

void in_a_child() {
  const Setting it;
  cudaGraph_t graph = chain(kKernels, it.values, it.stream);
  cudaGraphNode_t child = add_child(graph, {nodes_of(graph).back()}, it.captured([&] { it.scatter(); }));
  add_node(graph, {child}, {add, it.values, 0});
  it.fault_after(1, instantiate(graph));
}

void dependents() {
  const Setting it;
  cudaLaunchAttribute dependent{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  dependent.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, 1, 0, it.stream, &dependent, 1};
  const auto pause_often = [&] {
    for (int i = 0; i < kKernels; ++i) CHECK(cudaLaunchKernelEx(&config, pause_briefly, it.values));
  };
  it.fault_after(1, instantiate(it.captured([&] {
                   pause_often();
                   it.scatter();
                   add_times(1, it.values, it.stream);
                   pause_often();
                 })));
}

template <int... kNumbers>
void launch_tiny(const Setting& it, std::integer_sequence<int, kNumbers...> /*numbers*/) {
  for (const auto kernel : {tiny<kNumbers>...}) kernel<<<1, 1, 0, it.stream>>>(it.values);
}

void tiny_kernels() {
  const Setting it;
  it.fault_after(8, instantiate(it.captured([&] {
                   for (int round = 0; round < 10; ++round) {
                     if (round == 5) it.scatter();
                     launch_tiny(it, std::make_integer_sequence<int, kKernels>());
                   }
                 })));
}

void allocates() {
  const Setting it;
  it.fault_after(1, instantiate(it.captured([&] {
                   void* scratch = nullptr;
                   CHECK(cudaMallocAsync(&scratch, sizeof(int), it.stream));
                   add_times(kKernels, it.values, it.stream);
                   it.scatter();
                   CHECK(cudaFreeAsync(scratch, it.stream));
                 })));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"captured", captured},
                    {"cloned", cloned},
                    {"updated", updated},
                    {"beside_memsets", beside_memsets},
                    {"after_a_join", after_a_join},
                    {"between_collectives", between_collectives},
                    {"node_by_node", node_by_node},
                    {"node_set", node_set},
                    {"fills_the_gpu", fills_the_gpu},
                    {"urgent_stream", on_an_urgent_stream<true>},
                    {"urgent_stream_later", on_an_urgent_stream<false>},
                    {"in_a_child", in_a_child},
                    {"dependents", dependents},
                    {"tiny_kernels", tiny_kernels},
                    {"allocates", allocates}});
}
