// Starting a command under the shim.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/diagnosis.h"

namespace ncclguard::cli {

// The folder that holds the shim. It is found from this program's own, so an installation can be moved.
// It is also the default sysroot: the demo names its source as /ncclguard/examples/device_fault.cu, a path below it.
std::string library_folder();

// A program that was built or installed with this one, for a GPU or for the simulator. Refuses where it is missing.
std::string companion(const std::string& name, bool simulated);

// Adds to a list with colons in this process's environment, after what is there.
void append_to(const char* variable, const std::string& item);

// Refuses where the shim is missing.
std::string shim_path();

// Adds the shim to this process's LD_PRELOAD, after what is there.
void preload_shim();

// Replaces this process. If that fails it says why, and exits with 127 or 126 as a shell would.
[[noreturn]] void become(const std::vector<std::string>& command);

struct Ended {
  pid_t pid = 0;
  int wait_status = 0;
  format::Nanos started = 0;
};

// Runs the command to its end, passing on the signals that this process is sent.
Ended supervise(const std::vector<std::string>& command);

struct Outcome {
  diagnosis::Kind kind;
  std::string text;  // the report
};

// The verdict on what that command left where the shim would put it; nothing if no dossier is there.
std::optional<Outcome> outcome_of(const Ended& ended);

}  // namespace ncclguard::cli
