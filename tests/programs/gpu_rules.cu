// Shows rules of CUDA on which the other tests rest, so that the simulator is held to what a real GPU does.
#include <thread>

#include "cases.cuh"

template <class T, int kWidth>
__global__ void sum_block(const T* values, T* sums) {
  __shared__ T partial[kWidth / 32];
  T value = values[blockIdx.x * kWidth + threadIdx.x];
  for (int distance = warpSize / 2; distance > 0; distance /= 2) value += __shfl_down_sync(~0U, value, distance);
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = value;
  __syncthreads();
  if (threadIdx.x < kWidth / 32) atomicAdd(sums, partial[threadIdx.x]);
}

template <class T>
__global__ void write_reversed_indices(T* values) {
  extern __shared__ int indices[];
  indices[threadIdx.x] = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  __syncthreads();
  values[blockIdx.x * blockDim.x + threadIdx.x] = indices[blockDim.x - 1 - threadIdx.x];
}

__global__ void raise_flag(volatile int* flag) { *flag = 1; }
__global__ void give_up() { __trap(); }

namespace {

constexpr useconds_t kAmpleTime = 300 * kMillisecond;

void barriers() {
  constexpr int kBlocks = 3, kWidth = 128;
  int* values = allocate<int>(kBlocks * kWidth);
  int* sum = new_counter();
  write_reversed_indices<<<kBlocks, kWidth, kWidth * sizeof(int)>>>(values);
  sum_block<int, kWidth><<<kBlocks, kWidth>>>(values, sum);
  SHOW(read_counter(values));
  SHOW(read_counter(sum));
}

void packing() {
  const auto distance = [](size_t bytes) {
    const char* first = allocate<char>(bytes);
    return std::abs(allocate<char>(bytes) - first);
  };
  SHOW(distance(1));
  SHOW(distance(4000));
  char* small = allocate<char>(4000);
  SHOW(cudaMemset(small, 0, 4000));
  SHOW(cudaMemset(small, 0, 4001));
}

// Whether a kernel on `stream` ends while those on `held` cannot.
bool overtakes(cudaStream_t stream, cudaStream_t held, int held_kernels) {
  volatile int* released = new_flag();
  volatile int* ran = new_flag();
  raise_flag<<<1, 1, 0, held>>>(new_flag());  // loading a kernel later could wait for the held ones
  CHECK(cudaDeviceSynchronize());
  for (int i = 0; i < held_kernels; ++i) hold_stream<<<1, 1, 0, held>>>(released);
  raise_flag<<<1, 1, 0, stream>>>(ran);
  for (int waits = 0; waits < 10 && *ran == 0; ++waits) usleep(kAmpleTime / 3);
  const bool overtook = *ran != 0;
  *released = 1;
  CHECK(cudaDeviceSynchronize());
  return overtook;
}

void ordering() {
  cudaStream_t blocking = nullptr;
  CHECK(cudaStreamCreate(&blocking));
  SHOW(overtakes(blocking, cudaStreamLegacy, 1));
  SHOW(overtakes(new_stream(), cudaStreamLegacy, 1));
  SHOW(overtakes(new_stream(), new_stream(), 2));
}

// Prints what another thread's allocation returns during a capture, and how that capture ends.
template <cudaStreamCaptureMode kCapture, cudaStreamCaptureMode kThread>
void allocate_elsewhere() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamBeginCapture(stream, kCapture));
  std::thread([] {
    cudaStreamCaptureMode mode = kThread;
    void* memory = nullptr;
    CHECK(cudaThreadExchangeStreamCaptureMode(&mode));
    SHOW(cudaMalloc(&memory, 1));
  }).join();
  SHOW(cudaStreamEndCapture(stream, &graph));
}

void query_captured_event() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  CHECK(cudaEventRecord(event, stream));
  SHOW(cudaEventQuery(event));
  SHOW(cudaStreamEndCapture(stream, &graph));
}

// The other stream's kernel would raise the flag as soon as it was released.
void fault_freezes_all() {
  volatile int* released = new_flag();
  volatile int* ran = new_flag();
  cudaStream_t innocent = new_stream(), culprit = new_stream();
  cudaEvent_t finished = nullptr;
  cudaFuncAttributes loaded;
  CHECK(cudaFuncGetAttributes(&loaded, reinterpret_cast<const void*>(give_up)));
  CHECK(cudaFuncGetAttributes(&loaded, reinterpret_cast<const void*>(raise_flag)));
  CHECK(cudaEventCreate(&finished));
  CHECK(cudaEventRecord(finished, innocent));
  SHOW(cudaEventSynchronize(finished));
  hold_stream<<<1, 1, 0, innocent>>>(released);
  raise_flag<<<1, 1, 0, innocent>>>(ran);
  give_up<<<1, 1, 0, culprit>>>();
  SHOW(cudaStreamSynchronize(culprit));
  *released = 1;
  usleep(kAmpleTime);
  SHOW(*ran);
  SHOW(cudaEventQuery(finished));
  cudaStreamCaptureStatus status{};
  SHOW(cudaStreamIsCapturing(innocent, &status));
}

}  // namespace

int main(int argc, char** argv) {
  constexpr auto kGlobal = cudaStreamCaptureModeGlobal;
  return run_cases(argc, argv,
                   {{"barriers", barriers},
                    {"packing", packing},
                    {"ordering", ordering},
                    {"global_capture", allocate_elsewhere<kGlobal, kGlobal>},
                    {"relaxed_thread", allocate_elsewhere<kGlobal, cudaStreamCaptureModeRelaxed>},
                    {"thread_local_capture", allocate_elsewhere<cudaStreamCaptureModeThreadLocal, kGlobal>},
                    {"query_captured_event", query_captured_event},
                    {"fault_freezes_all", fault_freezes_all}});
}
