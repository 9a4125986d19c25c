// Verdict: cuda_error. A grid has a row for each sample, and the last batch has more than a grid may have.
#include "common.cuh"

__global__ void scale_rows(float* values) { values[blockIdx.y] *= 2; }

int main() {
  constexpr unsigned kLargestBatch = 70'000;
  auto* values = allocate<float>(kLargestBatch);
  for (const unsigned rows : {100U, kLargestBatch}) {
    scale_rows<<<dim3(1, rows), 1>>>(values);  // [launch]
    CHECK(cudaGetLastError());
  }
  CHECK(cudaDeviceSynchronize());
}
