// CUDA's device functions, as far as the tests use them.
#pragma once

#include <type_traits>

#include "device/threads.h"

inline void __syncthreads() { sim::device::block_barrier(); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = sim::device::warp_exchange(bits, lane);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, sim::device::thread_number() % warpSize + distance);
}

inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

[[noreturn]] inline void __trap() { sim::device::fault(cudaErrorLaunchFailure); }
inline void __nanosleep(unsigned nanoseconds) { sim::device::sleep(nanoseconds); }

namespace sim::device {
template <class T, class Change>
T update(T* address, Change change) {
  T old = *static_cast<volatile T*>(address);
  for (T wanted = change(old);
       !__atomic_compare_exchange(address, &old, &wanted, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);) {
    wanted = change(old);
  }
  return old;
}
}  // namespace sim::device

inline void cudaGridDependencySynchronize() { sim::device::await_predecessor(); }
inline void cudaTriggerProgrammaticLaunchCompletion() { sim::device::release_dependent(); }

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return sim::device::update(address, [=](T old) -> T { return old + value; });
}
template <class T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return sim::device::update(address, [=](T old) { return value < old ? value : old; });
}
template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return sim::device::update(address, [=](T old) { return value > old ? value : old; });
}
