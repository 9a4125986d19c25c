// Keeps the shim's use of the dynamic loader apart from the job's forks. A child that is forked while another thread
// loads a library or walks their list inherits a held lock or a half-made list, and hangs or dies in its next dlopen.
#pragma once

namespace ncclguard::callsite {

// From here on a fork waits, for a bounded time, until no BetweenForks is alive.
void watch_forks();

class BetweenForks {
 public:
  enum class IfForking { kGiveUp, kWait };  // only the shim's own threads may wait

  explicit BetweenForks(IfForking choice);
  BetweenForks(const BetweenForks&) = delete;
  BetweenForks& operator=(const BetweenForks&) = delete;
  ~BetweenForks();

  // False if it gave up.
  explicit operator bool() const { return entered_; }

 private:
  bool entered_;
};

}  // namespace ncclguard::callsite
