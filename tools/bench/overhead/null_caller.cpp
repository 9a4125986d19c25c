// Timed loops over the null driver, for Python to call. Each returns nanoseconds per call, or -1 if a call failed.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <chrono>

namespace {

template <class Call>
double time_each(int count, Call call) {
  bool succeeded = true;
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) succeeded &= call();
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - began;
  return succeeded ? taken.count() / count : -1;
}

}  // namespace

extern "C" double time_launches(int count) {
  CUfunction kernel = nullptr;
  cuModuleGetFunction(&kernel, nullptr, "kernel");
  return time_each(
      count, [&] { return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == CUDA_SUCCESS; });
}

extern "C" double time_queries(int count) {
  CUevent event = nullptr;
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  cuEventRecord(event, nullptr);
  return time_each(count, [&] { return cudaEventQuery(event) == cudaSuccess; });
}
