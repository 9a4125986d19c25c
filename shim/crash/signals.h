// What the shim does with a signal that it sees first. It changes neither which signals kill the process nor which
// handlers run. Signal-safe.
#pragma once

#include <cstdint>

#include "crash/actions.h"

namespace ncclguard::crash {

// Runs the program's handler, or the default action for a null one, and records the death that follows.
void handle_signal(Handler handler, int signal, siginfo_t* info, void* context);

// False where the signal would end the process.
inline bool program_catches(int signal) { return !has_default_action(signal); }

// For a thread that blocks all signals to call now and then. The default action would end a process whose main thread
// waits in the kernel, as for a dead file server, where the shim's function in its place cannot run.
void handle_stuck_termination();

// Spans a raise() or a kill() by which the process signals itself. That is how other crash handlers end a process,
// having put the default action back, and how Python ends after Ctrl-C.
class SelfSignal {
 public:
  SelfSignal(int signal, uintptr_t return_address);
  SelfSignal(const SelfSignal&) = delete;
  SelfSignal& operator=(const SelfSignal&) = delete;
  ~SelfSignal();
};

// For an exit call: records the crash, if that call comes from the program's own handler for one.
void note_exit_from_crash_handler();

}  // namespace ncclguard::crash
