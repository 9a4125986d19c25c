// Verdict: device_fault. One entry of an index table is garbage, so one thread writes far outside its buffer.
// CUDA reports that only at the next wait, after other kernels were launched, and names none of them.
#include "common.cuh"

constexpr int kBlocks = 4;
constexpr int kThreads = 32;
constexpr int kCount = kBlocks * kThreads;
constexpr int kSteps = 5;
constexpr int kBadStep = 3;
constexpr unsigned kBadEntry = 3 * kThreads + 5;
constexpr long long kGarbage = 1LL << 40;

__global__ void choose_slots(long long* slots, int step) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  slots[i] = step == kBadStep && i == kBadEntry ? kGarbage : (i + step) % kCount;
}

__global__ void scatter_values(float* values, const long long* slots) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[slots[i]] = static_cast<float>(i);
}

__global__ void halve(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] /= 2; }

int main() {
  auto* values = allocate<float>(kCount);
  auto* slots = allocate<long long>(kCount);
  cudaStream_t stream = new_stream();
  for (int step = 0; step < kSteps; ++step) {
    choose_slots<<<kBlocks, kThreads, 0, stream>>>(slots, step);
    scatter_values<<<kBlocks, kThreads, 0, stream>>>(values, slots);  // [fault]
    halve<<<kBlocks, kThreads, 0, stream>>>(values);
  }
  CHECK(cudaStreamSynchronize(stream));
}
