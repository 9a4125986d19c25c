// Inside the library a failure is a thrown ncclResult_t, whose warning ncclGetLastError keeps.
#pragma once

#include <nccl.h>

namespace sim::nccl {

__attribute__((format(printf, 1, 2))) void warn(const char* format, ...);

template <class... Arguments>
[[noreturn]] void fail(ncclResult_t result, const char* format, Arguments... arguments) {
  warn(format, arguments...);
  throw result;
}

void check(cudaError_t error);
void apply_injection(const char* call);

template <class Body>
ncclResult_t outcome_of(Body body) try {
  return body();
} catch (ncclResult_t result) {
  return result;
}

// The frame of each public function.
template <class Body>
ncclResult_t api_call(const char* name, Body body) {
  return outcome_of([&] {
    apply_injection(name);
    return body();
  });
}

// NCCL leaves the caller's device as it found it.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device));
    if (previous_ == device) previous_ = kUnchanged;
  }
  ~OnDevice() {
    if (previous_ != kUnchanged) cudaSetDevice(previous_);
  }

 private:
  static constexpr int kUnchanged = -1;
  int previous_ = 0;
};

}  // namespace sim::nccl
