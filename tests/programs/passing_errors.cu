// passing_errors CASE: meets CUDA errors that are not sticky.
#include <stdexcept>
#include <string_view>
#include <thread>

#include "common.cuh"

__global__ void scale(float* values) { values[0] = 2; }

namespace {

constexpr size_t kTooMuch = size_t{1} << 40;

void work(float* values) {
  for (int step = 0; step < 10; ++step) scale<<<1, 1>>>(values);
  CHECK(cudaDeviceSynchronize());
}

void unchecked(float* values) {
  for (const unsigned rows : {10U, 70'000U, 10U}) scale<<<dim3(1, 1, rows), 1>>>(values);  // [unchecked]
}

// The first try and the last are refused.
void tune(float* values) {
  for (const unsigned threads : {4096U, 32U, 2048U}) scale<<<1, threads>>>(values);
  scale<<<0, 1>>>(values);
  void* memory = nullptr;
  if (cudaMalloc(&memory, kTooMuch) == cudaSuccess) fail("cudaMalloc", "a terabyte was free");
}

void throw_on_a_thread(float* values) {
  std::thread([&] {
    scale<<<1, 4096>>>(values);  // [thread]
    if (const cudaError_t error = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(error));
  }).join();
}

void break_capture(float* values) {
  cudaStream_t stream = new_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  scale<<<1, 1, 0, stream>>>(values);
  std::thread([] {
    void* memory = nullptr;
    cudaMalloc(&memory, 1);  // [breaker]
  }).join();
  scale<<<1, 1, 0, stream>>>(values);
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph));
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view name = count > 1 ? arguments[1] : "";
  auto* values = allocate<float>(1);
  work(values);
  if (name == "unchecked") unchecked(values);
  if (name == "tune" || name == "tune_then_fail") tune(values);
  if (name == "thread") throw_on_a_thread(values);
  if (name == "capture") break_capture(values);
  if (name == "allocate") allocate<char>(kTooMuch);
  cudaGetLastError();
  work(values);
  return name == "tune_then_fail" ? EXIT_FAILURE : EXIT_SUCCESS;
}
