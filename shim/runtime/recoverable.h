// Bounds on what a broken process does for its dossier. Signal-safe.
#pragma once

#include <csignal>
#include <cstdint>

namespace ncclguard::runtime {

// While it lives, the calling thread takes crash signals, and gets SIGABRT at the time-out. The process gets SIGKILL a
// little later, for a thread that is stuck where no other signal reaches it.
class Deadline {
 public:
  explicit Deadline(uint64_t timeout);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

 private:
  sigset_t mask_{};
  int abort_timer_;
  int kill_timer_;
};

// Runs a step that reads the job's memory or calls its code, and gives it up if it faults, aborts or hangs.
void run_recoverable(void (*step)(void*), void* argument);

template <class Step>
void run_recoverable(Step step) {
  run_recoverable([](void* pointer) { (*static_cast<Step*>(pointer))(); }, &step);
}

bool is_in_recoverable_call();

// Leaves the step that this thread is in, if any. For whatever sees its faults and aborts.
void abandon_recoverable_call();

}  // namespace ncclguard::runtime
