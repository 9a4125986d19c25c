// What each sticky CUDA error says about the operation that caused it.
#pragma once

#include <string_view>

namespace ncclguard::diagnosis::fault {

inline constexpr int kIllegalAddress = 700;
inline constexpr int kAssertFailed = 710;
inline constexpr int kLaunchFailed = 719;  // what a trap gives

enum class Source {
  kAnyOperation,
  kKernel,    // a copy or memset cannot cause it
  kOutside,   // no operation of this process caused it
  kHardware,  // the device reports it of itself
};

struct ErrorKind {
  int code;
  Source source;
  std::string_view phrase;  // follows "hit"
};

ErrorKind error_kind(int code);

}  // namespace ncclguard::diagnosis::fault
