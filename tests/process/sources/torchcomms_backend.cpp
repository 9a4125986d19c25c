// Has the names, locks and aborts of torchcomms' NCCL backend, of which PyPI has no wheel.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <thread>

#define OWN_FRAME [[gnu::noinline]]

namespace torch::comms {

class Backend {
 public:
  explicit Backend(void (*hook)()) : hook_(hook) { ncclCommInitAll(&communicator_, 1, nullptr); }

  OWN_FRAME bool has_failed() {
    const std::lock_guard lock(queue_);
    if (hook_ != nullptr) hook_();
    return cudaDeviceSynchronize() != cudaSuccess;
  }

  OWN_FRAME void timeoutWatchdog() noexcept {
    while (!has_failed()) std::this_thread::yield();
    if (communicator_ != nullptr) std::abort();
    std::puts("shut down");
  }

  // Stands for a later release's watchdog, which has another name.
  OWN_FRAME void supervise() noexcept {
    if (has_failed()) std::abort();
  }

  OWN_FRAME void finalize() {
    if (!has_failed()) return;
    ncclResult_t state = ncclSuccess;
    if (ncclCommGetAsyncError(communicator_, &state) != ncclSuccess) throw std::runtime_error("no state");
    std::abort();
  }

 private:
  void (*hook_)();
  ncclComm_t communicator_ = nullptr;
  std::mutex queue_;
};

}  // namespace torch::comms

using torch::comms::Backend;

extern "C" {

void watch_and_finalize() {
  Backend backend(nullptr);
  std::thread(&Backend::timeoutWatchdog, &backend).join();
  try {
    backend.finalize();
  } catch (const std::runtime_error&) {
    std::puts("finalize threw");
  }
}

void abort_under_the_lock() {
  Backend backend([] {
    cudaDeviceSynchronize();
    std::abort();
  });
  std::thread(&Backend::timeoutWatchdog, &backend).join();
}

void abort_in_another_watchdog() {
  Backend backend(nullptr);
  std::thread(&Backend::supervise, &backend).join();
}
}
