#include "health/stall_watch.h"

#include <algorithm>

#include "incident/incident.h"
#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

using format::Nanos;

// Ticks that lie further apart mean that the process was stopped, as a scheduler suspends a job.
constexpr uint64_t kLongestTick = 10 * safe::kSecond;
// A peer's stall, or its time-out, must find this rank's stacks already written.
constexpr uint64_t kFirstStacksAfter = 4 * safe::kSecond;
constexpr uint64_t kStacksInterval = 15 * safe::kSecond;

uint64_t newest_collective() { return safe::load(journal::section<format::Collective>().claimed); }

// A rank that computes without end keeps its peers waiting as much as one that sleeps.
uint64_t activity() {
  const uint64_t collectives = newest_collective();
  return collectives != 0 ? collectives : safe::load(journal::section<format::Launch>().claimed);
}

}  // namespace

bool StallWatch::check_recovery() {
  if (incident::sticky_error_seen()) return false;
  if (blocker_ && has_moved(*blocker_, stalled_at_)) {
    blocker_.reset();
    if (!communicator_aborted_since(stalled_at_)) {
      aborted_after_.reset();
      return true;
    }
    aborted_after_ = newest_collective();
  }
  if (blocker_ || !aborted_after_ || !collective_finished_after(*aborted_after_)) return false;
  aborted_after_.reset();
  return true;
}

bool StallWatch::stacks_due(Nanos now) {
  if (const uint64_t seen = activity(); seen != activity_) {
    activity_ = seen;
    quiet_since_ = now;
  }
  const bool first = stacks_taken_ <= quiet_since_;
  return now - std::max(quiet_since_, stacks_taken_) >=
         std::min(first ? kFirstStacksAfter : kStacksInterval, limit_ / 2);
}

StallWatch::Duties StallWatch::tick(Nanos now) {
  if (now - ticked_ > kLongestTick) awake_since_ = now;
  ticked_ = now;

  Duties duties{.recovered = check_recovery()};
  // After a sticky error every stream stands still, and that is no news.
  if (!blocker_ && now - awake_since_ >= limit_ && !incident::sticky_error_seen()) {
    blocker_ = find_blocker(now - limit_);
    stalled_at_ = now;
    if (blocker_) duties.stall = blocker_->incident;
  }
  if (stacks_due(now) || duties.stall) {
    duties.stacks = blocker_ ? callsite::Threads::kAll : callsite::Threads::kMainAndPython;
    stacks_taken_ = now;
  }
  return duties;
}

}  // namespace ncclguard::health
