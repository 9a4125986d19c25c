// Running a kernel's threads on the host. Blocks run one after another, and so do a block's threads, each until it
// ends or meets a barrier. Every program or library that holds kernels has a private copy of this code.
#pragma once

#include <driver_types.h>

#include "common/kernel.h"

#pragma GCC visibility push(hidden)

extern __thread uint3 threadIdx, blockIdx, blockDim, gridDim;
inline constexpr int warpSize = 32;

namespace sim::device {

extern __thread Execution* execution;  // null on the job's own threads

void run_grid(const KernelCall& call, Execution& run, void (*thread_body)(const KernelCall&));

const void* argument_at(const KernelCall& call, size_t index);
unsigned thread_number();  // within the block
void block_barrier();      // threads that have ended are not waited for
uint64_t warp_exchange(uint64_t value, int source_lane);
void await_predecessor();
void release_dependent();
void* dynamic_shared();
void set_checking(bool in_kernel);
bool in_thread_storage(uintptr_t address, Range& found);  // a stack or dynamic shared memory

// These end the calling thread.
[[noreturn]] void fault(cudaError_t error, BadAccess access = {});
[[noreturn]] void fail_assertion(const char* condition, const char* file, unsigned line, const char* function);
void stop_if_frozen();

// Each thread's clock starts when its kernel does and leaps ahead at each reading, sleeping when it overtakes real
// time. So a bounded spin costs no CPU, and many threads that spin take as long as one.
uint64_t read_clock();
void sleep(uint64_t nanoseconds);
struct ThreadClock {
  uint64_t start;
  uint64_t now;
};
ThreadClock& thread_clock();
uint64_t real_time();

}  // namespace sim::device

#pragma GCC visibility pop
