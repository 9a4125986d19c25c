// The thread that runs the rest of the shim's callbacks, so that one that hangs can hold up neither a death nor an
// exit.
#pragma once

#include "ncclguard/format/incidents.h"
#include "safe/worker.h"

namespace ncclguard::runtime {

// Callbacks; register each once, after arming.
// When an exit call begins or main returns, before atexit handlers run and before the journal is closed. It runs on the
// housekeeping thread while the exiting thread waits, for 10 s at most. It may raise incidents.
void on_exit(void (*callback)());
// When a signal from outside is about to end the process. The same, but the signalled thread waits for 0.2 s at most.
void on_termination(void (*callback)());
// About once a second, on the housekeeping thread.
void on_tick(void (*callback)());
// On the thread that raises a new incident, before anything is printed. It must not take long.
void before_report(void (*callback)(const format::Incident&));
// Before an abort, an exit or the end of the grace period takes the process, unless the driver's own thread aborts.
// It must be signal-safe and bound its own time.
void before_death(void (*callback)());

// The rest is for the code that reports incidents and deaths.

// Ask it for a round after each new incident, so that the report can wait for a tick that is under way.
safe::Worker& housekeeper();

// Has the exit callbacks run, once, and waits a bounded time for them. Signal-safe.
void run_exit_callbacks();
void run_termination_callbacks();

// These two run on the calling thread.
void run_before_report(const format::Incident& incident);
void run_before_death();

}  // namespace ncclguard::runtime
