// The ways in which a process ends, as the hooks and the signal handlers report them. Signal-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "crash/crash_context.h"

namespace ncclguard::crash {

// For abort(), called from `return_address`. Returns when the real abort() should follow.
void meet_abort(uintptr_t return_address);

// For a crash signal that is about to kill the process. Returns when it may.
struct FatalSignal {
  int number;
  uintptr_t fault_address;
  bool self_inflicted;
};
void meet_fatal_signal(FatalSignal signal, uintptr_t address, CrashContext::From from);

// For the last line of a sanitizer's report.
void meet_sanitizer_report(std::string_view summary, uintptr_t return_address);

// An abort is no crash if the program goes on and exits with 0, or lives for long after it. The first is for an exit
// from within its SIGABRT handler, which is not going on. Call the second now and then.
void note_abort_was_fatal();
void forget_old_abort();

// For a signal that ends the process from outside, which is no incident. False if this thread is dying already.
bool meet_termination(int signal);

// Whether this thread has written the dossier of its death by that signal. It may outlive that, and die by another.
bool death_is_reported(int signal);

// If this thread crashed or ran out of time while it was reporting, ends that step or the process.
void meet_crash_in_report();

// An exit has begun, or has run the program's own handlers. The first returns whether this call began it, the second
// the status to exit with.
bool begin_exit(int status);
int finish_exit(int status);

// Around an exec, which returns only if it fails.
void begin_exec();
void undo_exec();

// With the status of an exit that has begun, else by SIGABRT.
[[noreturn]] void end_rescued_process(std::string_view why);

}  // namespace ncclguard::crash
