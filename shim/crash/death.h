// The ways in which a process ends, as the hooks and the signal handlers report them. Crashes are here, and the other
// ends are in exit.h. Signal-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "crash/crash_context.h"
#include "crash/exit.h"

namespace ncclguard::crash {

// For abort(), called from `return_address`. Returns when the real abort() should follow.
void handle_abort(uintptr_t return_address);

// For a crash signal that is about to kill the process. Returns when it may.
struct FatalSignal {
  int number;
  uintptr_t fault_address;
  bool self_inflicted;
};
void handle_fatal_signal(FatalSignal signal, uintptr_t address, CrashContext::From from);

// For the last line of a sanitizer's report.
void handle_sanitizer_report(std::string_view summary, uintptr_t return_address);

// Whether this thread has written the dossier of its death by that signal. It may outlive that, and die by another.
bool death_is_reported(int signal);

// If this thread crashed or ran out of time while it was reporting, ends that step or the process.
void handle_nested_crash();

// With the status of an exit that has begun, else by SIGABRT.
[[noreturn]] void end_rescued_process(std::string_view why);

}  // namespace ncclguard::crash
