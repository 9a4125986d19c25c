// Verdict: buffer_corruption. On the last rank a kernel writes one float too many. Nothing faults, and the job exits 0.
#include "common.cuh"

constexpr int kCount = 1000;
constexpr int kThreads = 1024;

__global__ void fill_through(float* values, unsigned last) {
  if (threadIdx.x <= last) values[threadIdx.x] = 1;
}

int main() {
  ncclComm_t communicator = join();
  cudaStream_t stream = new_stream();
  auto* values = allocate<float>(kCount);
  CHECK(cudaDeviceSynchronize());  // the red zone is filled in the background, and sees no overrun before that
  const unsigned last = this_rank() == world_size() - 1 ? kCount : kCount - 1;
  fill_through<<<1, kThreads, 0, stream>>>(values, last);
  CHECK(ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, communicator, stream));  // [reduce]
  CHECK(cudaStreamSynchronize(stream));
  CHECK(ncclCommDestroy(communicator));
}
