// Steps of a kernel and an all-reduce. At the first error the process is gone, with no clean-up of any kind.
// With an argument it stops at the gate "go" after the first step; if that is "fault", the next kernel writes wild.
#include <sys/syscall.h>

#include "collectives.cuh"

constexpr unsigned kCount = 64;
constexpr int kSteps = 4;

__global__ void step_kernel(float* values) { values[threadIdx.x] = 1; }

namespace {

void vanish_unless(bool fine) {
  if (!fine) syscall(SYS_exit_group, EXIT_FAILURE);
}

void wait_for(cudaStream_t stream, ncclComm_t communicator) {
  constexpr useconds_t kPause = 10'000;
  for (cudaError_t state; (state = cudaStreamQuery(stream)) != cudaSuccess; usleep(kPause)) {
    vanish_unless(state == cudaErrorNotReady);
    ncclResult_t error = ncclSuccess;
    vanish_unless(ncclCommGetAsyncError(communicator, &error) == ncclSuccess && error == ncclSuccess);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  ncclComm_t communicator = join();
  cudaStream_t stream = new_stream();
  auto* values = allocate<float>(kCount);
  for (int step = 0; step < kSteps; ++step) {
    const bool wild = step == 1 && argc > 1 && std::string(argv[1]) == "fault";
    step_kernel<<<1, kCount, 0, stream>>>(wild ? nullptr : values);
    vanish_unless(ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, communicator, stream) == ncclSuccess);
    wait_for(stream, communicator);
    if (step == 0 && argc > 1) gate("go");
  }
  CHECK(ncclCommDestroy(communicator));
}
