// Hashing that gives the same value in every process.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ncclguard::progress {

inline constexpr uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;

constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * kGoldenRatio + 1;
  hash = (hash ^ (hash >> 32)) * 0xd6e8'feb8'6659'fd93;
  return hash ^ (hash >> 29);
}

// The bucket of a driver handle in a table of 2^Bits entries.
template <unsigned Bits>
size_t bucket_of(const void* handle) {
  return (reinterpret_cast<uintptr_t>(handle) * kGoldenRatio) >> (64 - Bits);
}

}  // namespace ncclguard::progress
