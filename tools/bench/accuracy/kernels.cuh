// Kernels that spin for a set time or read memory, and fault on request. All have the same code: only a launch's
// arguments say whether it faults.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <cstdint>

// In the order of FAULTS in plans.py.
enum class Fault : int {
  kNone,
  kWildRead,
  kWildWrite,
  kMisaligned,
  kAssert,
  kAssertInHelper,
  kTrap,
  kSharedOverrun,
  kPastTheEnd,
  kUseAfterFree
};

// In the order of MOMENTS in plans.py.
enum class Moment : int { kMidway, kAtOnce, kAtOnceInEveryThread };

struct Work {
  uint64_t duration_ns;
  Fault fault;
  Moment moment;
  uint64_t fault_ns;  // from the kernel's start
  unsigned fault_block;
  unsigned fault_thread;
  unsigned fault_run;     // midway it faults in this run, from 1, so that one graph serves every replay
  unsigned* runs;         // device memory, zeroed
  volatile int* fired;    // host memory, set just before a fault midway
  char* buffer;           // the launch's own
  const uint64_t* index;  // if not null, what it holds takes the place of `offset`
  uint64_t offset;        // from `buffer`, of a bad access
  const uint4* weights;
  uint64_t weight_count;  // how many of them it reads
};

inline constexpr uint64_t kWildOffset = uint64_t{1} << 39;

__device__ __forceinline__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ __forceinline__ void spin(uint64_t nanoseconds) {
  const uint64_t start = now_ns();
  while (now_ns() - start < nanoseconds) __nanosleep(100);
}

__device__ __forceinline__ void check_in_helper(Fault fault) { assert(fault != Fault::kAssertInHelper); }

__device__ __forceinline__ void strike(const Work& work) {
  __shared__ int tile[32];
  volatile int* const shared = tile;
  constexpr uintptr_t kPastSharedMemory = 1 << 20;
  auto* const target =
      reinterpret_cast<volatile unsigned*>(work.buffer + (work.index != nullptr ? *work.index : work.offset));
  if (work.fault == Fault::kWildRead || work.fault == Fault::kUseAfterFree) work.runs[1] = *target;
  if (work.fault == Fault::kWildWrite || work.fault == Fault::kMisaligned || work.fault == Fault::kPastTheEnd)
    *target = 1;
  if (work.fault == Fault::kTrap) __trap();
  if (work.fault == Fault::kSharedOverrun) shared[kPastSharedMemory + work.fault_run] = 1;
  check_in_helper(work.fault);
}

__device__ __forceinline__ void read_weights(const Work& work) {
  unsigned sum = 0;
  const uint64_t threads = uint64_t{gridDim.x} * blockDim.x;
  for (uint64_t index = blockIdx.x * uint64_t{blockDim.x} + threadIdx.x; index < work.weight_count; index += threads) {
    const uint4 four = work.weights[index];
    sum += four.x ^ four.y ^ four.z ^ four.w;
  }
  constexpr unsigned kUnlikely = 0x5eed5eed;
  if (sum == kUnlikely) work.runs[1] = sum;
}

// Spins through the stretch of the kernel's time from `begin` to `end`. Returns whether the caller is to assert.
__device__ __forceinline__ bool run_stretch(const Work& work, bool armed, uint64_t begin, uint64_t end) {
  if (armed && work.fault_ns >= begin && work.fault_ns < end) {
    spin(work.fault_ns - begin);
    *work.fired = 1;
    __threadfence_system();
    strike(work);
    if (work.fault == Fault::kAssert) return true;
    begin = work.fault_ns + 1;
  }
  if (end > begin) spin(end - begin);
  return false;
}

// As a dependent launch, the first fifth runs before the kernel waits for its predecessor.
__device__ __forceinline__ bool run(const Work& work) {
  const bool chosen =
      work.fault != Fault::kNone && (work.moment == Moment::kAtOnceInEveryThread ||
                                     (blockIdx.x == work.fault_block && threadIdx.x == work.fault_thread));
  if (chosen && work.moment != Moment::kMidway) {
    strike(work);
    if (work.fault == Fault::kAssert) return true;
  }
  const bool armed = chosen && work.moment == Moment::kMidway && atomicAdd(work.runs, 1U) + 1 == work.fault_run;
  const uint64_t prologue = work.duration_ns / 5;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (run_stretch(work, armed, 0, prologue)) return true;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  read_weights(work);
  return run_stretch(work, armed, prologue, work.duration_ns + (armed && work.duration_ns == 0 ? 1 : 0));
}

#define KERNEL(name)                \
  __global__ void name(Work work) { \
    const bool failed = run(work);  \
    assert(!failed);                \
  }
