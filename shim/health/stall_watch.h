// Decides when a stall begins and ends, and when to record stacks. It reads the journal and has no clock of its own.
#pragma once

#include <cstdint>
#include <optional>

#include "callsite/other_threads.h"
#include "health/stall_blocker.h"

namespace ncclguard::health {

class StallWatch {
 public:
  constexpr StallWatch() = default;
  StallWatch(uint64_t limit, format::Nanos now) : limit_(limit), ticked_(now), awake_since_(now), quiet_since_(now) {}

  // To be done in this order.
  struct Duties {
    bool recovered = false;
    std::optional<callsite::Threads> stacks;
    std::optional<format::Incident> stall;
  };
  Duties tick(format::Nanos now);

  // True once, when the job has worked past its stall.
  bool check_recovery();

  [[nodiscard]] format::Nanos quiet_since() const { return quiet_since_; }

 private:
  bool stacks_due(format::Nanos now);

  uint64_t limit_ = 0;
  format::Nanos ticked_ = 0;
  format::Nanos awake_since_ = 0;

  std::optional<Blocker> blocker_;
  format::Nanos stalled_at_ = 0;
  // After a stall that ended in an abort: the newest collective at that time. Only a later one shows a recovery.
  std::optional<uint64_t> aborted_after_;

  uint64_t activity_ = 0;
  format::Nanos quiet_since_ = 0;
  format::Nanos stacks_taken_ = 0;
};

}  // namespace ncclguard::health
