// Work that has no launch record of its own must not be charged to the kernel before it, nor be made to fault.
#include "cases.cuh"

namespace {

constexpr size_t kCount = size_t{1} << 20;

// The first kernel to touch the freed buffer is the shim's own.
void captured_collective_on_freed_memory() {
  Member me;
  int* counter = new_counter();
  float* input = me.new_buffer(kCount);
  float* output = me.new_buffer(kCount);
  cudaGraphExec_t graph = instantiate(capture(me.stream, cudaStreamCaptureModeGlobal, [&] {
    increment<<<1, 1, 0, me.stream>>>(counter);
    CHECK(ncclAllReduce(input, output, kCount, ncclFloat, ncclSum, me.communicator, me.stream));  // [collective]
  }));
  replay(graph, me.stream, 1);
  if (me.rank == 0) CHECK(cudaFree(input));
  replay(graph, me.stream, 1);
}

void node_added_after_the_capture() {
  int* counter = new_counter();
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = capture(stream, cudaStreamCaptureModeGlobal, [&] { increment<<<1, 1, 0, stream>>>(counter); });
  cudaGraphNode_t captured = nullptr;
  size_t count = 1;
  CHECK(cudaGraphGetNodes(graph, &captured, &count));
  size_t index = kWild;
  void* arguments[] = {&counter, &index};
  const cudaKernelNodeParams kernel{reinterpret_cast<void*>(store_at), 1, 1, 0, arguments, nullptr};
  cudaGraphNode_t added = nullptr;
  CHECK(cudaGraphAddKernelNode(&added, graph, &captured, 1, &kernel));  // [added]
  replay(instantiate(graph), stream, 1);
}

// With one rank and in place, NCCL never touches the buffer.
void buffer_of_another_gpu() {
  Member me;
  CHECK(cudaSetDevice(1));
  auto* values = allocate<float>(kCount);
  CHECK(cudaSetDevice(0));
  CHECK(ncclAllReduce(values, values, kCount / 2, ncclFloat, ncclSum, me.communicator, me.stream));
  me.finish();
  CHECK(ncclCommDestroy(me.communicator));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"freed", captured_collective_on_freed_memory},
                    {"added_node", node_added_after_the_capture},
                    {"other_gpu", buffer_of_another_gpu}});
}
