// Thread 5 of block 3 reads unmapped memory. It waits for the value, so it is still there when the GPU stops.
#include "common.cuh"

__global__ void fetch_value(float* values, size_t index) {
  if (blockIdx.x == 3 && threadIdx.x == 5) values[0] = values[index];
}

int main() {
  constexpr size_t kWildIndex = size_t{1} << 40;
  fetch_value<<<4, 32, 0, new_stream()>>>(allocate<float>(1), kWildIndex);  // [fault]
  CHECK(cudaDeviceSynchronize());
}
