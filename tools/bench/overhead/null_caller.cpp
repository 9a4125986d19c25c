// Timed loops over the null driver, for Python to call. Each returns nanoseconds per call, or -1 if a call failed.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <chrono>
#include <vector>

#if defined(__aarch64__)
#define JUMP "b"
#else
#define JUMP "jmp"
#endif

namespace {

// What a framework's work between two launches does to the caches, the TLBs and the branch predictor. It runs 256 KiB
// of code with a jump on each line, and reads one line on each of 2,048 pages.
[[gnu::noinline]] void evict_caches() {
  constexpr size_t kPages = 2048;
  constexpr size_t kPage = 4096;
  constexpr size_t kLine = 64;
  static const std::vector<char> kMemory((kPages + 1) * kPage, 1);
  static size_t turn = 0;
  asm volatile(".rept 4096\n" JUMP " 1f\n.balign 64\n1:\n.endr");
  const volatile char* memory = kMemory.data();
  for (size_t page = 0; page < kPages; ++page) static_cast<void>(memory[page * kPage + (page + turn) * kLine % kPage]);
  ++turn;
}

template <class Call>
double time_each(int count, Call call) {
  bool succeeded = true;
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) succeeded &= call();
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - began;
  return succeeded ? taken.count() / count : -1;
}

auto launcher() {
  CUfunction kernel = nullptr;
  cuModuleGetFunction(&kernel, nullptr, "kernel");
  // Every CUDA runtime looks the driver's functions up.
  const auto launch =
      reinterpret_cast<decltype(&cuLaunchKernel)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
  return [=] { return launch(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == CUDA_SUCCESS; };
}

}  // namespace

extern "C" double time_launches(int count) { return time_each(count, launcher()); }

extern "C" double time_cold_launches(int count) {
  const auto launch = launcher();
  double total = 0;
  for (int i = 0; i < count; ++i) {
    evict_caches();
    const double taken = time_each(1, launch);
    if (taken < 0) return -1;
    total += taken;
  }
  return total / count;
}

extern "C" double time_queries(int count) {
  CUevent event = nullptr;
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  cuEventRecord(event, nullptr);
  return time_each(count, [&] { return cudaEventQuery(event) == cudaSuccess; });
}
