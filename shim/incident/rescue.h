// Ending PyTorch's watchdog in place of the process. Signal-safe except for the thread that counts the grace period.
#pragma once

#include <cstdint>

#include "incident/crash_scene.h"
#include "ncclguard/format/incidents.h"

namespace ncclguard::incident {

// Whether this abort is PyTorch's watchdog rethrowing a sticky CUDA error. It has then released its locks; after any
// other abort a thread may hold some, so no other may be rescued.
bool is_watchdog_rethrow(const Exception& exception);

// Whether it is the heartbeat monitor missing a watchdog that was retired.
bool is_bereaved_monitor(const CrashScene& scene);

// Starts the grace period, unless it has begun. False if nothing would end it: then the abort must take its course.
bool begin_grace();
bool rescued();

// Each records the abort and ends the calling thread.
[[noreturn]] void retire_watchdog(format::Incident abort);
[[noreturn]] void retire_monitor();

}  // namespace ncclguard::incident
