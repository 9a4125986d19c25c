// Arming, incidents and the last chance, as the rest of the shim sees them.
#pragma once

#include <atomic>
#include <cstdint>

#include "ncclguard/format.h"

namespace ncclguard::incident {

// True from arming on; false again in a forked child.
inline std::atomic<bool> g_armed{false};
inline bool armed() { return g_armed.load(std::memory_order_acquire); }

inline thread_local bool t_seen = false;
bool arm_thread();

// Reads the settings, opens the journal and installs the signal handlers, once. Returns armed(): false under
// NCCLGUARD_DISABLE, and in the forked child of a process that has used a GPU. A thread's first call also gives it a
// signal stack, so that an overflow of its own can be reported; later calls are cheap.
inline bool arm() { return t_seen ? armed() : arm_thread(); }

// From now on CUDA refuses to work in a forked child, so the shim stays inert there.
void note_gpu_use();

// Records an incident, prints its facts, and starts the handler and the notify signal. It fills in seq, time and the
// thread, folds repeats, and never waits for the handler. A kDeviceAssert is only recorded.
void raise(const format::Incident& incident);

// The job has worked past every open incident of this kind. Cheap when there is none.
void mark_recovered(format::IncidentKind kind);

// The journal has gained evidence about an incident, so the state record is printed again.
void revise_state_record();

bool has_open(format::IncidentKind kind);

// True from the first kFault on.
bool sticky_error_seen();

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

}  // namespace ncclguard::incident
