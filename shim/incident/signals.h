// The shim's signal handlers. They change neither which signals kill the process nor which handlers run. Signal-safe.
#pragma once

#include <cstdint>

namespace ncclguard::incident {

void install_signal_handlers();

// For the child of a fork.
void remove_signal_handlers();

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

}  // namespace ncclguard::incident
