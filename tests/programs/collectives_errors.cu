// Failures whose first error message points elsewhere than their cause.
#include <cassert>

#include "collectives.cuh"

// One kernel's name says that it waits for peers, and the other's says nothing.
namespace deep_ep::intranode {
__global__ void notify_dispatch(const volatile int* arrived) {
  if (!await_flag(arrived, 2)) __trap();
}
}  // namespace deep_ep::intranode

__global__ void mix_tokens(const volatile int* arrived) {
  if (!await_flag(arrived, 2)) __trap();
}

__global__ void look_up_position(const float* table, int rows, int row, float* result) {
  assert(row < rows);
  *result = table[row];
}

namespace {

constexpr int kCount = 4096;

// The ranks take all the GPU's memory, and then NCCL needs some for a second communicator.
void join_without_memory(Member&) {
  constexpr size_t kLargest = size_t{1} << 34;
  constexpr size_t kSmallest = size_t{1} << 21;
  meet("joined");
  void* memory = nullptr;
  for (size_t bytes = kLargest; bytes >= kSmallest;) {
    if (cudaMalloc(&memory, bytes) != cudaSuccess) bytes /= 2;
  }
  cudaGetLastError();  // running out was the aim
  meet("filled");
  join();
}

// The last rank never launches its third kernel, and those of the others give up waiting for it.
template <bool kTellingName>
void time_out_on_a_late_peer(Member& me) {
  float* values = me.new_buffer(kCount);
  volatile int* arrived = new_flag();
  for (const bool late : {false, false, true}) {
    CHECK(ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
    me.finish();
    if (late && me.rank == me.ranks - 1) gate("late");
    *arrived = late ? 0 : 1;
    if (kTellingName) {
      deep_ep::intranode::notify_dispatch<<<1, 1, 0, me.stream>>>(arrived);
    } else {
      mix_tokens<<<1, 1, 0, me.stream>>>(arrived);
    }
    me.finish();
  }
}

void recover_and_fail_later(Member& me) {
  float* values = me.new_buffer(kCount);
  float* result = me.new_buffer(1);
  const int absent_root = me.ranks;
  if (ncclBcast(values, kCount, ncclFloat, absent_root, me.communicator, me.stream) == ncclSuccess) {
    fail("a broadcast from no rank", "it was accepted");
  }
  CHECK(ncclCommAbort(me.communicator));
  me.communicator = join();

  for (const int row : {100, 200, 300, me.rank == 1 ? 5000 : 400}) {
    look_up_position<<<1, 1, 0, me.stream>>>(values, kCount, row, result);  // [later fault]
    CHECK(ncclAllReduce(result, result, 1, ncclFloat, ncclSum, me.communicator, me.stream));
    me.finish();
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios(argc, argv,
                       {{"no_memory", join_without_memory},
                        {"late_peer_known_kernel", time_out_on_a_late_peer<true>},
                        {"late_peer_unknown_kernel", time_out_on_a_late_peer<false>},
                        {"recover", recover_and_fail_later}});
}
