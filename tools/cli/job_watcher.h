// Watches the command of `run --report` while it runs, and ends it if its hang is confirmed and that was asked for.
#pragma once

#include <sys/types.h>

#include "cli/children.h"
#include "cli/notifier.h"
#include "cli/supervise.h"

namespace ncclguard::cli {

// It runs in a child, where neither a crash nor a dead file server can hold up the command's signals.
class JobWatcher {
 public:
  JobWatcher(Notifier& notifier, bool ends_hangs) : notifier_(notifier), ends_hangs_(ends_hangs) {}

  // Returns a descriptor that must stay open until `stop`, or -1 if there is nothing to watch for.
  int start(const Ended& command);

  // Waits for a hook that is running, and for the end of a hung job's last processes.
  void stop();

  bool has_ended_the_job() const { return *has_ended_the_job_; }

 private:
  void watch(const Ended& command, int stop_signal);

  Notifier& notifier_;
  bool ends_hangs_;
  pid_t child_ = 0;
  int pipe_ = -1;
  Shared<bool> has_ended_the_job_;
};

}  // namespace ncclguard::cli
