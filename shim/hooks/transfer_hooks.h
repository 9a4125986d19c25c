// Copies and memsets. An asynchronous one takes its stream last; any other runs on the default stream.
#pragma once

#include <cuda.h>

#include <optional>
#include <tuple>
#include <type_traits>

#include "hooks/call.h"

namespace ncclguard::hooks {

int transfer(Call& call, format::LaunchKind kind, const format::Transfer& bytes, std::optional<CUstream> stream);

template <class... Rest>
std::optional<CUstream> stream_among(Rest... rest) {
  if constexpr ((std::is_same_v<Rest, CUstream> || ...)) {
    return std::get<CUstream>(std::tuple(rest...));
  } else {
    return std::nullopt;
  }
}

inline uint64_t address_of(CUdeviceptr pointer) { return pointer; }
inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

int copy(Call& call, auto destination, auto source, size_t bytes, auto... rest) {
  return transfer(call, format::LaunchKind::kCopy, {address_of(destination), address_of(source), bytes},
                  stream_among(rest...));
}

int peer_copy(Call& call, CUdeviceptr destination, CUcontext, CUdeviceptr source, CUcontext, size_t bytes,
              auto... rest) {
  return copy(call, destination, source, bytes, rest...);
}

int strided_copy(Call& call, auto... rest) {
  return transfer(call, format::LaunchKind::kCopy, {}, stream_among(rest...));
}

int fill(Call& call, CUdeviceptr destination, auto value, size_t count, auto... rest) {
  return transfer(call, format::LaunchKind::kMemset, {destination, 0, count * sizeof value}, stream_among(rest...));
}

int strided_fill(Call& call, auto... rest) {
  return transfer(call, format::LaunchKind::kMemset, {}, stream_among(rest...));
}

}  // namespace ncclguard::hooks
