// CUDA's device functions, as far as the tests use them.
#pragma once

#include <bit>
#include <type_traits>

#include "device/threads.h"

inline void __syncthreads() { sim::device::block_barrier(); }
inline int __syncthreads_count(int vote) { return sim::device::block_barrier(vote); }
inline int __syncthreads_or(int vote) { return sim::device::block_barrier(vote) > 0; }
inline int __syncthreads_and(int vote) { return sim::device::block_barrier(!vote) == 0; }
inline void __syncwarp(unsigned = ~0U) { sim::device::warp_barrier(); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return sim::device::warp_ballot(vote) & mask; }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }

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
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, (sim::device::thread_number() % warpSize) ^ lanes);
}

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }

[[noreturn]] inline void __trap() { sim::device::fault(cudaErrorLaunchFailure); }
inline void __nanosleep(unsigned nanoseconds) { sim::device::sleep(nanoseconds); }
inline long long clock64() { return static_cast<long long>(sim::device::read_clock() * 2); }  // at 2 GHz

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

#define SIM_ATOMIC(name, result)                                                              \
  template <class T>                                                                          \
  T name(T* address, std::type_identity_t<T> value) {                                         \
    return sim::device::update(address, [=]([[maybe_unused]] T old) -> T { return result; }); \
  }                                                                                           \
  template <class T>                                                                          \
  T name##_system(T* address, std::type_identity_t<T> value) {                                \
    return name(address, value);                                                              \
  }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicSub, old - value)
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicMin, value < old ? value : old)
SIM_ATOMIC(atomicMax, value > old ? value : old)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SIM_ATOMIC(atomicAnd, old& value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicXor, old ^ value)

template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return sim::device::update(address, [=](T old) { return old == expected ? value : old; });
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T __ldcg(const T* address) {
  return *address;
}
template <class A, class B>
requires std::is_arithmetic_v<A> && std::is_arithmetic_v<B>
constexpr std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B>
requires std::is_arithmetic_v<A> && std::is_arithmetic_v<B>
constexpr std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
