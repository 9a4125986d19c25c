// Uses of CUDA that an added call could break. Each prints what it saw, which the shim must not change.
#include <cassert>
#include <cerrno>
#include <thread>

#include "cases.cuh"

// The first kernel lets its dependent start early, and can end well only if that really happens.
__global__ void lead(const volatile int* dependent_started, int* value) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  *value = await_flag(dependent_started, 10) ? 1 : -1;
}

__global__ void follow(volatile int* started, int* value) {
  *started = 1;
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  *value *= 42;
}

__global__ void require_small(int value) { assert(value < 3); }
__global__ void store_unaligned(int* values) { *reinterpret_cast<int*>(reinterpret_cast<char*>(values) + 1) = 1; }

namespace {

constexpr int kReplays = 5;
constexpr int kNodes = 40;
constexpr useconds_t kManyPolls = 30 * kMillisecond;

void record_branches(cudaStream_t stream, cudaStream_t side, int* counter) {
  order_after(side, stream);
  for (int i = 0; i < kNodes; ++i) increment<<<1, 1, 0, i % 2 ? side : stream>>>(counter);
  CHECK(cudaMemsetAsync(counter + 1, 0, sizeof(int), side));
  usleep(kManyPolls);
  order_after(stream, side);
}

// The first work that the process ever submits is captured.
template <cudaStreamCaptureMode kMode>
void capture_first() {
  int* counter = nullptr;
  CHECK(cudaMallocManaged(&counter, 2 * sizeof(int)));
  *counter = 0;
  cudaStream_t stream = new_stream(), side = new_stream();
  replay(instantiate(capture(stream, kMode, [&] { record_branches(stream, side, counter); })), stream, kReplays);
  SHOW(*counter);
}

// Meanwhile a new thread launches on a new stream, so the shim has to make events and to poll them.
template <cudaStreamCaptureMode kMode>
void capture_beside_work() {
  int* counter = allocate<int>(2);
  CHECK(cudaMemset(counter, 0, sizeof(int)));
  int* other_counter = new_counter();
  volatile int* released = new_flag();
  cudaStream_t stream = nullptr, side = new_stream(), busy = new_stream();
  CHECK(cudaStreamCreate(&stream));  // while this one captures, the legacy stream is unusable
  cudaGraph_t graph = capture(stream, kMode, [&] {
    std::thread([&] {
      hold_stream<<<1, 1, 0, busy>>>(released);
      for (int i = 0; i < kNodes; ++i) increment<<<1, 1, 0, busy>>>(other_counter);
      CHECK(cudaGetLastError());
    }).join();
    record_branches(stream, side, counter);
    *released = 1;
    usleep(kManyPolls);
  });
  replay(instantiate(graph), stream, kReplays);
  SHOW(read_counter(counter));
  SHOW(read_counter(other_counter));
}

void allocate_while_capturing() {
  cudaStream_t stream = new_stream();
  int* counter = nullptr;
  cudaGraph_t graph = capture(stream, cudaStreamCaptureModeRelaxed, [&] {
    counter = allocate<int>(1);
    CHECK(cudaMemsetAsync(counter, 0, sizeof(int), stream));
    increment<<<1, 1, 0, stream>>>(counter);
  });
  replay(instantiate(graph), stream, kReplays);
  SHOW(read_counter(counter));
}

void dependent_launch() {
  int* value = new_counter();
  volatile int* started = new_flag();
  cudaLaunchAttribute programmatic{cudaLaunchAttributeProgrammaticStreamSerialization};
  programmatic.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(1), dim3(1), 0, new_stream(), &programmatic, 1};
  lead<<<1, 1, 0, config.stream>>>(started, value);
  CHECK(cudaLaunchKernelEx(&config, follow, started, value));
  SHOW(read_counter(value));
}

// Errors that a job may work past.
void refusals() {
  constexpr int kTooManyThreads = 4096;
  int* counter = new_counter();
  volatile int* released = new_flag();
  cudaStream_t stream = new_stream();
  cudaEvent_t event = nullptr;
  void* memory = nullptr;
  CHECK(cudaEventCreate(&event));
  SHOW(cudaMalloc(&memory, size_t{1} << 50));
  increment<<<1, 1, 0, stream>>>(counter);
  SHOW(cudaPeekAtLastError());
  SHOW(cudaGetLastError());
  increment<<<1, kTooManyThreads, 0, stream>>>(counter);
  SHOW(cudaGetLastError());
  SHOW(cudaMemsetAsync(counter, 0, sizeof(int) + 1, stream));
  SHOW(cudaFree(counter + 1));
  SHOW(cudaGetLastError());

  hold_stream<<<1, 1, 0, stream>>>(released);
  CHECK(cudaEventRecord(event, stream));
  errno = EDOM;
  SHOW(cudaEventQuery(event));
  SHOW(cudaStreamQuery(stream));
  increment<<<1, 1, 0, stream>>>(counter);
  SHOW(errno);
  *released = 1;
  SHOW(cudaEventSynchronize(event));
  SHOW(cudaEventQuery(event));
  SHOW(cudaGetLastError());
  SHOW(read_counter(counter));
}

template <class Launch>
void fault_amid_work(Launch launch) {
  int* counter = new_counter();
  cudaStream_t stream = new_stream();
  cudaEvent_t early = nullptr;
  CHECK(cudaEventCreate(&early));
  CHECK(cudaEventRecord(early, stream));
  volatile int* queued = new_flag();
  hold_stream<<<1, 1, 0, stream>>>(queued);
  for (int i = 0; i < kNodes; ++i) increment<<<1, 1, 0, stream>>>(counter);
  launch(stream, counter);
  for (int i = 0; i < kNodes; ++i) increment<<<1, 1, 0, stream>>>(counter);
  *queued = 1;
  SHOW(cudaStreamSynchronize(stream));
  SHOW(cudaEventQuery(early));
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());
}

void plain_store() {
  fault_amid_work([](cudaStream_t stream, int* values) { store_at<<<1, 1, 0, stream>>>(values, 0); });
}

void wild_store() {
  fault_amid_work([](cudaStream_t stream, int* values) {
    store_at<<<1, 1, 0, stream>>>(values, kWild);  // [wild store]
  });
}

void misaligned_store() {
  fault_amid_work([](cudaStream_t stream, int* values) { store_unaligned<<<1, 1, 0, stream>>>(values); });
}

void failed_assertion() {
  fault_amid_work([](cudaStream_t stream, int*) { require_small<<<1, 2, 0, stream>>>(3); });
}

void reset() { SHOW(cudaDeviceReset()); }

// Leaves work running on a stream that no longer exists, so that its handle may come back.
void abandon_a_stream() {
  int* counter = new_counter();
  cudaStream_t stream = new_stream();
  for (int i = 0; i < kNodes; ++i) increment<<<1, 1, 0, stream>>>(counter);
  CHECK(cudaStreamDestroy(stream));
}

// Collectives, plain and captured, before and after it takes all the memory that the GPU has left.
template <bool kFills>
void reduce_twice() {
  constexpr size_t kCount = 100;
  constexpr size_t kBlock = 2 << 20;
  Member me;
  float* input = me.new_buffer(kCount);
  float* output = me.new_buffer(kCount);
  const auto reduce = [&] {
    CHECK(ncclAllReduce(input, output, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
  };
  cudaGraphExec_t executable = instantiate(capture(me.stream, cudaStreamCaptureModeGlobal, reduce));
  reduce();
  replay(executable, me.stream, 1);

  void* block = nullptr;
  SHOW(cudaMalloc(&block, size_t{1} << 40));
  int blocks = 0;
  while (kFills && cudaMalloc(&block, kBlock) == cudaSuccess) ++blocks;
  SHOW(blocks);
  reduce();
  replay(executable, me.stream, 1);
  me.print_digest("output", output, kCount);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"first_global", capture_first<cudaStreamCaptureModeGlobal>},
                    {"first_thread_local", capture_first<cudaStreamCaptureModeThreadLocal>},
                    {"first_relaxed", capture_first<cudaStreamCaptureModeRelaxed>},
                    {"beside_global", capture_beside_work<cudaStreamCaptureModeGlobal>},
                    {"beside_thread_local", capture_beside_work<cudaStreamCaptureModeThreadLocal>},
                    {"beside_relaxed", capture_beside_work<cudaStreamCaptureModeRelaxed>},
                    {"allocate_while_capturing", allocate_while_capturing},
                    {"dependent_launch", dependent_launch},
                    {"refusals", refusals},
                    {"plain_store", plain_store},
                    {"wild_store", wild_store},
                    {"misaligned_store", misaligned_store},
                    {"failed_assertion", failed_assertion},
                    {"abandon_a_stream", abandon_a_stream},
                    {"reduce_twice", reduce_twice<false>},
                    {"fill_the_gpu", reduce_twice<true>},
                    {"reset", reset}});
}
