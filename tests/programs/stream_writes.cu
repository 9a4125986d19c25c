// Streams whose GPU keeps up with the host, or falls behind it.
#include "cases.cuh"

namespace {

constexpr int kLaunches = 100;

void keep_up(int* counter, cudaStream_t stream) {
  for (int i = 0; i < kLaunches; ++i) {
    increment<<<1, 1, 0, stream>>>(counter);
    CHECK(cudaStreamSynchronize(stream));
  }
}

void keeps_up() { keep_up(new_counter(), new_stream()); }

void falls_behind() {
  int* counter = new_counter();
  volatile int* released = new_flag();
  cudaStream_t stream = new_stream();
  // Loading a kernel may wait for the one that holds the stream.
  store_at<<<1, 1, 0, stream>>>(counter, 0);
  keep_up(counter, stream);
  hold_stream<<<1, 1, 0, stream>>>(released);
  for (int i = 0; i < 2 * kLaunches; ++i) {
    if (i == kLaunches / 2) store_at<<<1, 1, 0, stream>>>(counter, kWild);  // [fault]
    increment<<<1, 1, 0, stream>>>(counter);
  }
  *released = 1;
  SHOW(cudaStreamSynchronize(stream));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv, {{"keeps_up", keeps_up}, {"falls_behind", falls_behind}});
}
