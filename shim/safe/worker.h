// A thread that any code, a signal handler included, can ask for one more round of its work.
#pragma once

#include <atomic>
#include <cstdint>

#include "safe/system.h"

namespace ncclguard::safe {

class Worker {
 public:
  // `round` returns how long to sleep if nobody asks.
  constexpr explicit Worker(uint64_t (*round)()) : round_(round) {}

  // The first round runs at once. Not signal-safe.
  bool start(const char* name) {
    request();
    running_ = start_thread(name, run, this);
    return running_;
  }

  bool running() const { return running_; }

  void request() {
    requested_.fetch_add(1);
    wake_all(requested_);
  }

  // A round from now, on the calling thread if the worker has no other.
  bool run_round(uint64_t timeout) {
    if (!running_ || thread_ == thread_id()) {
      round_();
      return true;
    }
    request();
    return finish(timeout);
  }

  // For the child of a fork, which has no such thread.
  void forget_thread() { running_ = false; }

  // Waits for the rounds asked for so far. False if they were not done: time ran out, or nobody is there to do them.
  bool finish(uint64_t timeout) const {
    if (!running_ || thread_ == thread_id()) return false;
    const uint64_t deadline = deadline_in(timeout);
    const uint32_t wanted = requested_.load();
    for (uint32_t done = done_.load(); static_cast<int32_t>(wanted - done) > 0; done = done_.load()) {
      const uint64_t left = time_until(deadline);
      if (left == 0) return false;
      wait_on(done_, done, left);
    }
    return true;
  }

 private:
  static void run(void* pointer) {
    Worker& self = *static_cast<Worker*>(pointer);
    self.thread_ = thread_id();
    for (;;) {
      const uint32_t requested = self.requested_.load();
      const uint64_t pause = self.round_();
      self.done_.store(requested);
      wake_all(self.done_);
      wait_on(self.requested_, requested, pause);
    }
  }

  uint64_t (*round_)();
  std::atomic<bool> running_{false};
  std::atomic<uint32_t> thread_{0};
  std::atomic<uint32_t> requested_{0};
  std::atomic<uint32_t> done_{0};
};

}  // namespace ncclguard::safe
