// Running a command to its end.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "ncclguard/format.h"

namespace ncclguard::cli {

struct Ended {
  pid_t pid = 0;
  int wait_status = 0;
  format::Nanos started = 0;
};

// Runs the command to its end, passing on the signals that this process is sent.
Ended supervise(const std::vector<std::string>& command);

}  // namespace ncclguard::cli
