// What `run --report` tells a scheduler about a failed command.
#pragma once

#include <string>

#include "rules/finding.h"

namespace ncclguard::cli {

inline constexpr const char* kTerminationLog = "/dev/termination-log";

// For --exit-by-action. No shell, signal or sysexits.h uses these.
int exit_status_for(diagnosis::Action action);

// Adds the report to what the program wrote there, as far as Kubernetes will show it. Without `may_create`, a missing
// file means that there is no Kubernetes.
void write_termination_log(const std::string& path, bool may_create, std::string_view report);

}  // namespace ncclguard::cli
