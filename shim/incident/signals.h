// The shim's signal handlers. They change neither which signals kill the process nor which handlers run. Signal-safe.
#pragma once

#include <cstdint>

namespace ncclguard::incident {

void install_signal_handlers();

// For the child of a fork.
void remove_signal_handlers();

// False where the signal would end the process, whether or not the shim sees it first.
bool program_catches(int signal);

// While it lives, the shim also takes the crash signals whose default action the program has put back, as other crash
// handlers do. A fault in a step of the report then ends that step and not the process.
class CrashesCaught {
 public:
  CrashesCaught();
  CrashesCaught(const CrashesCaught&) = delete;
  CrashesCaught& operator=(const CrashesCaught&) = delete;
  ~CrashesCaught() { release(); }

  void release();

 private:
  uint32_t taken_ = 0;  // one bit for each signal
};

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
