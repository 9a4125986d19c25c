// The thread that runs the rest of the shim's callbacks, so that one that hangs can hold up neither a death nor an
// exit.
#pragma once

#include "ncclguard/format/incidents.h"
#include "safe/worker.h"

namespace ncclguard::incident {

// Ask it for a round after each new incident, so that the report can wait for a tick that is under way.
safe::Worker& housekeeper();

// Has the exit callbacks run, once, and waits a bounded time for them. Signal-safe.
void run_exit_callbacks();
void run_termination_callbacks();

// These two run on the calling thread.
void run_before_report(const format::Incident& incident);
void run_before_death();

}  // namespace ncclguard::incident
