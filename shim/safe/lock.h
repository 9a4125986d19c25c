// A lock that a crash cannot turn into a hang. Signal-safe.
#pragma once

#include <atomic>
#include <cstdint>

#include "safe/system.h"

namespace ncclguard::safe {

using LockWord = std::atomic<uint32_t>;  // the holder's thread id, or 0

// Gives up at the time-out, and at once if this thread was interrupted while it held the lock.
class TimedLock {
 public:
  TimedLock(LockWord& word, uint64_t timeout) : word_(word) {
    const uint64_t deadline = deadline_in(timeout);
    uint32_t holder = 0;
    while (!word.compare_exchange_strong(holder, thread_id())) {
      const uint64_t left = time_until(deadline);
      if (holder == thread_id() || left == 0) return;
      wait_on(word, holder, left);
      holder = 0;
    }
    held_ = true;
  }
  TimedLock(const TimedLock&) = delete;
  TimedLock& operator=(const TimedLock&) = delete;
  ~TimedLock() {
    if (!held_) return;
    word_.store(0);
    wake_all(word_);
  }

  explicit operator bool() const { return held_; }

 private:
  LockWord& word_;
  bool held_ = false;
};

}  // namespace ncclguard::safe
