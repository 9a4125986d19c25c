// Running a command to its end.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "ncclguard/format.h"

namespace ncclguard::cli {

struct Ended {
  pid_t pid = 0;
  int wait_status = 0;
  format::Nanos started = 0;
  std::string run;  // its run_id
};

// Runs the command to its end. It gets the signals that it would get in this process's place, and dies with this
// process. All signals stay blocked afterwards, so that a late one cannot change the status. Of its descriptors
// this process keeps only those named, and the one that `on_start` returns. That is called before the command begins.
Ended supervise(const std::vector<std::string>& command, std::vector<int> kept,
                const std::function<int(const Ended&)>& on_start = {});

// After `supervise`. False if the child was killed, or still runs a few seconds after a request to end.
bool wait_unless_asked_to_end(pid_t child);

// Runs work that follows `supervise` in a child, where its failure cannot change the status either. After a request to
// end, such as SIGTERM, it has a few more seconds.
void run_aside(const std::function<void()>& work);

}  // namespace ncclguard::cli
