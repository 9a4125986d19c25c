// The thread that keeps each stream's frontier in the journal. Once an error is sticky, events say nothing more, so
// the frontier has to be there already.
#pragma once

#include <atomic>
#include <cstdint>

#include "progress/contexts.h"
#include "safe/system.h"

namespace ncclguard::progress {

// Queries stay truthful for at least 1.2 ms after a fault, so two polls fall into that window.
inline constexpr uint64_t kPollPeriod = 400 * safe::kMicrosecond;

// `on_progress` runs whenever work is found to have finished: on the poller, or after one of the job's own waits.
// `after_poll` runs on the poller.
void start_poller(void (*on_progress)(), void (*after_poll)());
void report_progress();

// Call after a tag was added, with a full fence in between.
void wake_poller();

// Polls once more and parks for good, since the driver is about to shut down.
void stop_poller();

// Keeps the poller out of a context that may be destroyed.
class PausedContext {
 public:
  explicit PausedContext(Context* context);
  PausedContext(const PausedContext&) = delete;
  PausedContext& operator=(const PausedContext&) = delete;
  ~PausedContext();

 private:
  Context* context_;
};

}  // namespace ncclguard::progress
