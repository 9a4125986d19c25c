// Runs the given number of healthy collectives on the default stream, and after a gate faults on the last rank.
#include "collectives.cuh"

constexpr int kPairsPerGroup = 5;
constexpr size_t kCount = 1000;
constexpr size_t kWildIndex = size_t{1} << 40;

__global__ void update_weight(float* weights, size_t index) { weights[index] = 1; }

int main(int argc, char** argv) {
  if (argc != 2) fail(argv[0], "give the number of collectives");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Member me;
  cudaStream_t stream = nullptr;
  float* gradients[kPairsPerGroup];
  float* shards[kPairsPerGroup];
  float* gathered[kPairsPerGroup];
  for (int i = 0; i < kPairsPerGroup; ++i) {
    gradients[i] = me.new_buffer(kCount);
    shards[i] = me.new_buffer(kCount);
    gathered[i] = me.new_buffer(kCount * me.ranks);
  }

  const int healthy_steps = std::atoi(argv[1]) / (2 * kPairsPerGroup);
  for (int step = 0; step <= healthy_steps; ++step) {
    if (step == healthy_steps) {
      CHECK(cudaStreamSynchronize(stream));
      gate("healthy");
    }
    const bool bad = step == healthy_steps && me.rank == me.ranks - 1;
    write_pattern<<<1, kThreads>>>(shards[step % kPairsPerGroup], kCount, step);
    update_weight<<<1, 1>>>(gradients[0], bad ? kWildIndex : 0);  // [fault]
    CHECK(ncclGroupStart());
    for (int i = 0; i < kPairsPerGroup; ++i) {
      CHECK(ncclAllReduce(gradients[i], gradients[i], kCount, ncclFloat, ncclAvg, me.communicator, stream));
      CHECK(ncclAllGather(shards[i], gathered[i], kCount, ncclFloat, me.communicator, stream));
    }
    CHECK(ncclGroupEnd());
  }
  CHECK(cudaStreamSynchronize(stream));
}
