// Memory and kernels of the shim's own, in the current context. The context's end frees them.
// Setting them up can wait for running kernels, so it is done before the job has any that wait for a peer.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <initializer_list>
#include <utility>

namespace ncclguard::progress {

// Host memory that the GPU writes. The pages are the shim's own, so they stay readable after a fault or a reset.
class PinnedMemory {
 public:
  // Zeroes the pages and pins them. A second call, for another context, reuses them.
  bool pin(size_t bytes);

  template <class T>
  [[nodiscard]] T* host() const {
    return static_cast<T*>(host_);
  }
  [[nodiscard]] CUdeviceptr device(const void* inside) const {
    return device_ + (static_cast<const char*>(inside) - static_cast<const char*>(host_));
  }
  [[nodiscard]] bool pinned() const { return device_ != 0; }

 private:
  void* host_ = nullptr;
  CUdeviceptr device_ = 0;
};

// Returns 0 on failure. `stream` is a private one.
CUdeviceptr allocate_zeroed(size_t bytes, CUstream stream);

// Returns null on failure.
CUmodule load_kernels(const char* image, std::initializer_list<std::pair<const char*, CUfunction*>> kernels);

struct OwnLaunch {
  CUfunction kernel;
  CUstream stream;
  unsigned blocks;
  unsigned threads;
  bool programmatic = false;
};
bool launch_own(const OwnLaunch& launch, void* parameter);

}  // namespace ncclguard::progress
