// NCCL's element types as C++ types.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <type_traits>

namespace sim {

// Calls `visitor` with a value of the type.
template <class Visitor>
auto with_element(ncclDataType_t type, Visitor visitor) {
  switch (type) {
    case ncclInt8:
      return visitor(int8_t{});
    case ncclInt32:
      return visitor(int32_t{});
    case ncclUint32:
      return visitor(uint32_t{});
    case ncclInt64:
      return visitor(int64_t{});
    case ncclUint64:
      return visitor(uint64_t{});
    case ncclFloat16:
      return visitor(__half{});
    case ncclFloat32:
      return visitor(float{});
    case ncclFloat64:
      return visitor(double{});
    case ncclBfloat16:
      return visitor(__nv_bfloat16{});
    case ncclFloat8e4m3:
      return visitor(__nv_fp8_e4m3{});
    case ncclFloat8e5m2:
      return visitor(__nv_fp8_e5m2{});
    default:
      return visitor(uint8_t{});
  }
}

// The type in which elements of T are computed.
template <class T>
using Computed = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

inline size_t element_bytes(ncclDataType_t type) {
  return with_element(type, [](auto element) { return sizeof element; });
}

}  // namespace sim
