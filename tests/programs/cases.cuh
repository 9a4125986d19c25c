// For programs whose cases start from a process that has not used CUDA yet.
#pragma once

#include "collectives.cuh"

struct Case {
  const char* name;
  void (*run)();
};

// Runs the cases that the arguments name.
inline int run_cases(int argc, char** argv, std::initializer_list<Case> cases) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (int i = 1; i < argc; ++i) {
    const Case* found = std::find_if(cases.begin(), cases.end(), [&](Case c) { return !std::strcmp(c.name, argv[i]); });
    if (found == cases.end()) fail(argv[i], "no such case");
    found->run();
  }
  return EXIT_SUCCESS;
}

#define SHOW(call) std::printf("%s = %d\n", #call, static_cast<int>(call))

__global__ void increment(int* counter) { atomicAdd(counter, 1); }

// An index of kWild is far outside every allocation.
constexpr size_t kWild = size_t{1} << 40;
__global__ void store_at(int* values, size_t index) { values[index] = 1; }

inline int* new_counter() {
  int* counter = allocate<int>(1);
  CHECK(cudaMemset(counter, 0, sizeof(int)));
  CHECK(cudaDeviceSynchronize());
  return counter;
}

inline int read_counter(const int* counter) {
  int value = 0;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&value, counter, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

inline void fault() {
  int* values = new_counter();
  store_at<<<1, 1, 0, new_stream()>>>(values, kWild);  // [fault]
  SHOW(cudaDeviceSynchronize());
}

template <class Work>
cudaGraph_t capture(cudaStream_t stream, cudaStreamCaptureMode mode, Work work) {
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamBeginCapture(stream, mode));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

inline cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return executable;
}

inline void replay(cudaGraphExec_t executable, cudaStream_t stream, int times) {
  for (int i = 0; i < times; ++i) CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));
}

inline void order_after(cudaStream_t stream, cudaStream_t other) {
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CHECK(cudaEventRecord(event, other));
  CHECK(cudaStreamWaitEvent(stream, event));
  CHECK(cudaEventDestroy(event));
}
