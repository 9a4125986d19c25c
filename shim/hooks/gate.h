// Whether a call is watched or just forwarded, and starting the shim on the first that is.
#pragma once

#include <atomic>

#include "progress/allocations.h"
#include "runtime/arming.h"
#include "startup/startup.h"

namespace ncclguard::hooks {

enum class Gate {
  kWork,     // gives the GPU work or memory, and starts the shim
  kObserve,  // also made by processes that never use a GPU, so it starts nothing
  kNccl,     // starts the shim, with or without a driver
  kAlways,   // its handler runs even in an inert process
};

inline std::atomic<bool> g_watching_gpu{false};
inline thread_local bool t_in_cuda = false;

bool start();
bool start_watching_gpu();

// Calls that a library makes to itself, or that come back through another preload, are forwarded untouched.
template <Gate Kind>
class Passage {
 public:
  Passage() : watched_(Kind == Gate::kAlways || (!inside() && is_open())) {
    if (Kind != Gate::kAlways && watched_) inside() = true;
  }
  Passage(const Passage&) = delete;
  Passage& operator=(const Passage&) = delete;
  ~Passage() {
    if (Kind != Gate::kAlways && watched_) inside() = false;
  }
  explicit operator bool() const { return watched_; }

 private:
  static bool& inside() { return Kind == Gate::kNccl ? progress::t_in_nccl : t_in_cuda; }
  static bool is_open() {
    if (g_watching_gpu.load(std::memory_order_acquire)) [[likely]]
      return Kind == Gate::kObserve ? runtime::armed() : startup::arm();
    return Kind == Gate::kNccl ? start() : Kind == Gate::kWork && start_watching_gpu();
  }

  const bool watched_;
};

}  // namespace ncclguard::hooks
