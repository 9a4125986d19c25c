// Stands for PyTorch 2.3's libtorch_cuda.so, whose watchdog and heartbeat monitor have no thread names.
#include <stdexcept>
#include <thread>

namespace c10 {
struct DistBackendError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
}  // namespace c10

extern "C" {
void log_fatal();

void fail_watchdog() {
  const c10::DistBackendError error("NCCL watchdog thread terminated with exception: CUDA error: illegal address");
  std::thread([&] { std::rethrow_exception(std::make_exception_ptr(error)); }).join();
}

void fail_monitor() {
  std::thread([] { log_fatal(); }).join();
}

void fail_for_the_caller() { log_fatal(); }
}
