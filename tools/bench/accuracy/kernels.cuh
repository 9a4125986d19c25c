// Kernels that spin for a set time and fault on request. All have the same code: only a launch's arguments say
// whether it faults, and the shim records none.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <cstdint>

// In the order of FAULTS in plans.py.
enum class Fault : int { kNone, kWildRead, kWildWrite, kMisaligned, kAssert, kAssertInHelper, kTrap, kSharedOverrun };

struct Work {
  uint64_t duration_ns;
  Fault fault;
  uint64_t fault_ns;  // from the kernel's start
  unsigned fault_block;
  unsigned fault_thread;
  unsigned fault_run;   // it faults in this run, from 1, so that one graph serves every replay
  unsigned* runs;       // device memory, zeroed
  volatile int* fired;  // host memory, set just before the fault
  uintptr_t wild;       // an address that is not mapped
};

inline constexpr uintptr_t kWildAddress = 0x70'0000'0000;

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
  *work.fired = 1;
  __threadfence_system();
  check_in_helper(work.fault);
  if (work.fault == Fault::kWildRead) work.runs[1] = *reinterpret_cast<volatile unsigned*>(work.wild);
  if (work.fault == Fault::kWildWrite) *reinterpret_cast<volatile unsigned*>(work.wild) = 1;
  if (work.fault == Fault::kMisaligned) {
    *reinterpret_cast<volatile unsigned*>(reinterpret_cast<char*>(work.runs) + work.fault_run % 3 + 1) = 1;
  }
  if (work.fault == Fault::kTrap) __trap();
  if (work.fault == Fault::kSharedOverrun) shared[kPastSharedMemory + work.fault_run] = 1;
}

// Spins through the stretch of the kernel's time from `begin` to `end`. Returns whether the caller is to assert.
__device__ __forceinline__ bool run_stretch(const Work& work, bool armed, uint64_t begin, uint64_t end) {
  if (armed && work.fault_ns >= begin && work.fault_ns < end) {
    spin(work.fault_ns - begin);
    strike(work);
    if (work.fault == Fault::kAssert) return true;
    begin = work.fault_ns;
  }
  spin(end - begin);
  return false;
}

// As a dependent launch, the first fifth runs before the kernel waits for its predecessor.
__device__ __forceinline__ bool run(const Work& work) {
  const bool armed = work.fault != Fault::kNone && blockIdx.x == work.fault_block && threadIdx.x == work.fault_thread &&
                     atomicAdd(work.runs, 1U) + 1 == work.fault_run;
  const uint64_t prologue = work.duration_ns / 5;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (run_stretch(work, armed, 0, prologue)) return true;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  return run_stretch(work, armed, prologue, work.duration_ns);
}

#define KERNEL(name)                \
  __global__ void name(Work work) { \
    const bool failed = run(work);  \
    assert(!failed);                \
  }
