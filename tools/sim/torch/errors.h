// Errors with PyTorch's messages, and the border to Python.
#pragma once

#include <nccl.h>

#include <stdexcept>
#include <string>

namespace c10 {

class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

struct AcceleratorError : Error {
  using Error::Error;
};
struct DistBackendError : Error {
  using Error::Error;
};

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw AcceleratorError(std::string("CUDA error: ") + cudaGetErrorString(error) +
                         "\nCUDA kernel errors might be asynchronously reported at some other API call, so the "
                         "stacktrace below might be incorrect. (simulated)");
}

inline void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  throw DistBackendError(std::string("NCCL error: ") + ncclGetErrorString(result) + "\nLast error:\n" +
                         ncclGetLastError(nullptr));
}

// What an exported function returns: null, or the message of its exception.
template <class Body>
const char* for_python(Body body) try {
  body();
  return nullptr;
} catch (const Error& error) {
  thread_local std::string message;
  message = error.what();
  return message.c_str();
}

}  // namespace c10
