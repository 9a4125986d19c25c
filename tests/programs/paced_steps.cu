// paced_steps SHAPE SLOW STEPS: a training loop whose parts take set times. Rank 1 is slow in the way that SLOW names.
#include "cases.cuh"

constexpr int kLayers = 3;
constexpr unsigned kLayerMs = 12;
constexpr unsigned kLoadMs = 30;
constexpr unsigned kExtraMs = 60;
constexpr size_t kCount = 256;

__device__ unsigned long long timer() {
  unsigned long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// By the timer, so that ranks which share one GPU take as long as they would on their own.
__global__ void compute(unsigned milliseconds) {
  for (const auto start = timer(); timer() - start < milliseconds * 1'000'000ULL;) __nanosleep(200'000);
}

__global__ void load_batch(float* batch) { batch[threadIdx.x] = 1; }
__global__ void zero_gradients(float* gradients) { gradients[threadIdx.x] = 0; }

int main(int argc, char** argv) {
  if (argc != 4) fail(argv[0], "give the shape, how rank 1 is slow, and the number of steps");
  const std::string shape = argv[1];
  const std::string slow = argv[2];
  Member me;
  cudaStream_t stream = me.stream;
  cudaStream_t side = shape == "overlapped" ? me.side : stream;
  float* gradients = me.new_buffer(kCount * kLayers);
  float* batch = me.new_buffer(kCount);
  // A host that runs ahead holds nobody up until it takes longer than its GPU.
  const unsigned extra_ms = shape == "ahead" ? 2 * kExtraMs : kExtraMs;
  const unsigned layer_ms = kLayerMs + (slow == "gpu" && me.rank == 1 ? kExtraMs / kLayers : 0);

  const auto train = [&] {
    for (int layer = 0; layer < kLayers; ++layer) {
      compute<<<1, 1, 0, stream>>>(layer_ms);
      if (side != stream) order_after(side, stream);
      CHECK(ncclAllReduce(gradients, gradients, kCount * (layer + 1), ncclFloat, ncclAvg, me.communicator, side));
    }
    if (side != stream) order_after(stream, side);
  };
  cudaGraphExec_t graph = shape == "graph" ? instantiate(capture(stream, cudaStreamCaptureModeGlobal, train)) : nullptr;

  for (int step = 1; step <= std::atoi(argv[3]); ++step) {
    usleep(kLoadMs * kMillisecond);
    load_batch<<<1, 1, 0, stream>>>(batch);  // [loaded]
    const bool logs = slow == "logging" && me.rank == 0 && step % 3 == 0;
    if (logs || (slow == "host" && me.rank == 1)) usleep(extra_ms * kMillisecond);
    zero_gradients<<<1, 1, 0, stream>>>(gradients);  // [prepared]
    graph != nullptr ? CHECK(cudaGraphLaunch(graph, stream)) : train();
    if (shape != "ahead") CHECK(cudaStreamSynchronize(stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  if (graph != nullptr) CHECK(cudaGraphExecDestroy(graph));
}
