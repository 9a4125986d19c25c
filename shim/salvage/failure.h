// Why a call of the salvage API did not do all of its work. It is thrown inside this folder, and caught at the API.
#pragma once

#include <cuda.h>
#include <fmt/format.h>

#include <cerrno>
#include <string>

#include "loader/driver.h"

namespace ncclguard::salvage {

// Its value is the call's errno.
enum class Scope { kThisMemory = EINVAL, kAnyMemory = EIO };

struct Failure {
  Scope scope;
  std::string cause;
};

inline std::string describe(CUresult result) {
  const char* text = nullptr;
  loader::driver().cuGetErrorString(result, &text);
  return fmt::format("CUDA error {} ({})", static_cast<int>(result), text != nullptr ? text : "unknown");
}

}  // namespace ncclguard::salvage
