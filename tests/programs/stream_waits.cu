// Streams that wait for a value in memory or a host function, until the test opens the gate "released".
#include <cuda.h>
#include <cudaTypedefs.h>

#include "cases.cuh"

namespace {

constexpr unsigned kAwaited = 7;
constexpr unsigned kMemoryOperationsVersion = 11070;

template <class Function>
Function driver_call(const char* name) {
  void* function = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, kMemoryOperationsVersion, cudaEnableDefault));
  return reinterpret_cast<Function>(function);
}

struct Waiter {
  cudaStream_t stream = new_stream();
  volatile int* flag = new_flag();
  int* counter = new_counter();
  CUdeviceptr address = reinterpret_cast<CUdeviceptr>(flag);

  // Loading a kernel later could wait for the stream.
  Waiter() {
    increment<<<1, 1, 0, stream>>>(counter);
    CHECK(cudaStreamSynchronize(stream));
  }

  void wait_for_value() const {
    const auto wait = driver_call<PFN_cuStreamWaitValue32_v11070>("cuStreamWaitValue32");
    SHOW(wait(stream, address, kAwaited, CU_STREAM_WAIT_VALUE_EQ));  // [value]
  }

  void release_at_the_gate() const {
    gate("released");
    *flag = kAwaited;
    SHOW(read_counter(counter));
  }

  void queue_a_kernel_behind() const {
    increment<<<1, 1, 0, stream>>>(counter);
    release_at_the_gate();
  }
};

void value() {
  const Waiter waiter;
  waiter.wait_for_value();
  waiter.queue_a_kernel_behind();
}

void batch() {
  const Waiter waiter;
  CUstreamBatchMemOpParams operation{};
  operation.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  operation.waitValue.address = waiter.address;
  operation.waitValue.value = kAwaited;
  SHOW(driver_call<PFN_cuStreamBatchMemOp_v11070>("cuStreamBatchMemOp")(waiter.stream, 1, &operation, 0));  // [batch]
  waiter.queue_a_kernel_behind();
}

void await_release(void*) { await_file("released"); }

void host_function() {
  const Waiter waiter;
  CHECK(cudaLaunchHostFunc(waiter.stream, await_release, nullptr));  // [host_function]
  waiter.queue_a_kernel_behind();
}

void nothing_behind() {
  const Waiter waiter;
  waiter.wait_for_value();
  waiter.release_at_the_gate();
}

// The waiting stream's kernel never starts, so it cannot be the one that faults.
void fault_elsewhere() {
  const Waiter waiter;
  cudaStream_t other = new_stream();
  store_at<<<1, 1, 0, other>>>(waiter.counter, 0);
  CHECK(cudaStreamSynchronize(other));
  waiter.wait_for_value();
  increment<<<1, 1, 0, waiter.stream>>>(waiter.counter);
  store_at<<<1, 1, 0, other>>>(waiter.counter, kWild);  // [elsewhere]
  SHOW(cudaStreamSynchronize(other));
}

constexpr size_t kCount = 1024;

void reduce(const Member& me, float* values) {
  CHECK(ncclAllReduce(values, values, kCount, ncclFloat, ncclSum, me.communicator, me.stream));
  CHECK(cudaStreamSynchronize(me.stream));
}

// The last rank's collective is on another stream than its wait, and follows it by an event.
void collective_behind_an_event() {
  Member me;
  float* values = me.new_buffer(kCount);
  const Waiter waiter;
  reduce(me, values);
  if (me.rank == me.ranks - 1) {
    waiter.wait_for_value();
    cudaEvent_t ended = nullptr;
    CHECK(cudaEventCreate(&ended));
    CHECK(cudaEventRecord(ended, waiter.stream));
    CHECK(cudaStreamWaitEvent(me.stream, ended));
  }
  reduce(me, values);
}

// Every rank has a wait that holds nothing up, and the last rank stays on the host.
void idle_beside_a_late_rank() {
  Member me;
  float* values = me.new_buffer(kCount);
  const Waiter waiter;
  reduce(me, values);
  waiter.wait_for_value();
  if (me.rank == me.ranks - 1) await_file("never");
  reduce(me, values);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"value", value},
                    {"batch", batch},
                    {"host_function", host_function},
                    {"nothing_behind", nothing_behind},
                    {"fault_elsewhere", fault_elsewhere},
                    {"collective_behind_an_event", collective_behind_an_event},
                    {"idle_beside_a_late_rank", idle_beside_a_late_rank}});
}
