#include "torch/watchdog.h"

#include <pthread.h>

#include <cstdio>

#include "common/settings.h"

namespace c10d {
namespace {

using sim::setting;
using std::chrono::milliseconds;

constexpr milliseconds kPollPeriod(100);
constexpr long kDefaultHeartbeatSeconds = 480;
constexpr long kDefaultDumpWaitMs = 15000;
constexpr long kDumpWaits = 4;

enum ErrorHandling { kNoHandling, kTearDown, kCleanUpOnly, kSkipCleanUp };

// PyTorch 2.3 did not name these threads.
void name_thread(const char* name) {
  if (!setting("CUDASIM_TORCH_UNNAMED_THREADS", 0)) pthread_setname_np(pthread_self(), name);
}

bool finished(cudaEvent_t event) {
  const cudaError_t result = cudaEventQuery(event);
  if (result != cudaErrorNotReady) c10::check(result);
  return result == cudaSuccess;
}

}  // namespace

Watchdog::Watchdog(std::string log_prefix, Communicator& communicator, milliseconds timeout)
    : log_prefix_(std::move(log_prefix)),
      communicator_(communicator),
      timeout_(timeout),
      watchdog_(&Watchdog::run, this),
      monitor_(&Watchdog::monitor, this) {}

void Watchdog::watch(const std::string& operation, cudaEvent_t end) {
  std::lock_guard lock(work_lock_);
  works_.push_back({"WorkNCCL(SeqNum=" + std::to_string(++sequence_) + ", OpType=" + operation +
                        ", Timeout(ms)=" + std::to_string(timeout_.count()) + ")",
                    end, std::chrono::steady_clock::now()});
}

void Watchdog::stop() {
  stopping_ = true;
  work_changed_.notify_all();
  watchdog_.join();
  {
    std::lock_guard lock(monitor_lock_);
    monitor_stopping_ = true;
  }
  monitor_woken_.notify_all();
  monitor_.join();
}

void Watchdog::log(char severity, const std::string& message) const {
  std::fprintf(stderr, "[%c simulated ProcessGroupNCCL] %s\n", severity, message.c_str());
}

// The first exception unwinds, which releases the lock. The second has no handler, and so calls terminate.
void Watchdog::run() {
  name_thread("pt_nccl_watchdg");
  try {
    poll_until_stopped();
  } catch (const std::exception& error) {
    const std::string message =
        log_prefix_ + "Process group watchdog thread terminated with exception: " + error.what();
    log('E', message);
    if (setting("TORCH_NCCL_RETHROW_CUDA_ERRORS", 1)) {
      std::rethrow_exception(std::make_exception_ptr(c10::DistBackendError(message)));
    }
  }
}

void Watchdog::poll_until_stopped() {
  for (bool done = false; !done || !stopping_;) {
    std::unique_lock lock(work_lock_);
    work_changed_.wait_for(lock, kPollPeriod);
    ++heartbeat_;
    for (auto work = works_.begin(); work != works_.end();) {
      cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;
      cudaThreadExchangeStreamCaptureMode(&mode);
      const std::string failure = stopping_ ? "" : failure_of(*work);
      if (!failure.empty()) {
        handle_failure(failure);
        work = works_.erase(work);
      } else if (finished(work->end)) {
        cudaEventDestroy(work->end);
        work = works_.erase(work);
      } else {
        ++work;
      }
    }
    done = works_.empty() || communicator_.ended;
  }
}

std::string Watchdog::failure_of(const Work& work) const {
  ncclResult_t state = ncclSuccess;
  if (!communicator_.ended) ncclCommGetAsyncError(communicator_.handle, &state);
  if (state != ncclSuccess && state != ncclInProgress) return c10::describe(state);
  const auto waited = std::chrono::duration_cast<milliseconds>(std::chrono::steady_clock::now() - work.issued);
  if (waited < timeout_ || finished(work.end)) return {};
  return "Watchdog caught collective operation timeout: " + work.description + " ran for " +
         std::to_string(waited.count()) + " milliseconds before timing out.";
}

void Watchdog::handle_failure(const std::string& message) {
  log('E', log_prefix_ + message);
  std::this_thread::sleep_for(
      milliseconds(kDumpWaits * setting("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", kDefaultDumpWaitMs)));
  const long handling = setting("TORCH_NCCL_ASYNC_ERROR_HANDLING", kSkipCleanUp);
  if (handling == kTearDown || handling == kCleanUpOnly) communicator_.abort();
  if (handling == kTearDown || handling == kSkipCleanUp) throw c10::DistBackendError(message);
}

void Watchdog::monitor() {
  name_thread("pt_nccl_heartbt");
  const std::chrono::seconds period(setting("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC", kDefaultHeartbeatSeconds));
  for (uint64_t seen = 0;; seen = heartbeat_) {
    std::unique_lock lock(monitor_lock_);
    if (monitor_woken_.wait_for(lock, period, [this] { return monitor_stopping_.load(); })) return;
    if (heartbeat_ == seen) break;
  }
  const std::string message = log_prefix_ + "ProcessGroupNCCL's watchdog got stuck for " +
                              std::to_string(period.count()) + " seconds without making progress";
  log('E', message);
  std::this_thread::sleep_for(period);  // nothing interrupts this
  if (monitor_stopping_ || !setting("TORCH_NCCL_ENABLE_MONITORING", 1)) return;
  log('F', message);
  std::abort();
}

}  // namespace c10d
