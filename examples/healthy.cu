// Verdict: none. Each rank fills a buffer, and all of them add it up.
#include "common.cuh"

constexpr int kCount = 1000;
constexpr int kSteps = 10;

__global__ void fill(float* values, float value) { values[threadIdx.x] = value; }

int main() {
  ncclComm_t communicator = join();
  cudaStream_t stream = new_stream();
  auto* values = allocate<float>(kCount);
  for (int step = 0; step < kSteps; ++step) {
    fill<<<1, kCount, 0, stream>>>(values, static_cast<float>(step + this_rank()));
    CHECK(ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, communicator, stream));  // [reduce]
  }
  CHECK(cudaStreamSynchronize(stream));

  float sum = 0;
  CHECK(cudaMemcpy(&sum, values, sizeof sum, cudaMemcpyDeviceToHost));
  std::printf("sum %g\n", sum);
  CHECK(cudaFree(values));
  CHECK(ncclCommDestroy(communicator));
}
