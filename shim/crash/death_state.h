// How far the process, and each of its threads, has come towards its end. Signal-safe.
//
// A process or a thread that is in none of its states is simply running. It can be in several at once: a rescued
// process exits, and one of its threads may crash during that exit.
//
//   Process     Means                                           Entered by        Left by
//   kRescued    a watchdog's abort or a crash was held back     enter_rescued     cancel_rescue
//   kExiting    an exit call has begun                          enter_exiting     -
//   kDying      a death by a signal is recorded, and is due     enter_dying       -
//   kAborted    an abort is reported, but may yet be survived   enter_aborted     leave_aborted
//
//   Thread
//   kExiting    it has made an exit call                        enter_exit_call   -
//   kReporting  it is writing the dossier of its death          begin_report      cancel_report, finish_report
//   kReported   that dossier is written                         finish_report     -
//
// kDying and kReported are never left, although a program can outlive both by jumping out of its signal handler. The
// time at which the death was due then passes, and holds up nothing more.
#pragma once

#include <cstdint>

#include "ncclguard/format/incidents.h"
#include "safe/lock.h"

namespace ncclguard::crash {

enum class ProcessState { kRescued, kExiting, kDying, kAborted };
enum class ThreadState { kExiting, kReporting, kReported };

bool process_is(ProcessState state);
bool thread_is(ThreadState state);

// Without the shim the first death would have been the only one. So in a process that is kDying, a thread that has
// reported no death of its own waits here until that death was due.
void wait_for_earlier_death();

// Held while an ending is recorded, so that a thread that lags cannot write its own over a later or a final one.
// Taking it waits for an earlier death. On a thread that holds it already, it does nothing.
class EndingLock {
 public:
  EndingLock();

 private:
  safe::TimedLock lock_;
};

// The process's transitions.

// False if it was rescued already.
bool enter_rescued();
void cancel_rescue();

// Call these two with an EndingLock. The first returns false if an exit had begun; the newest status counts.
bool enter_exiting(int status);
void enter_dying(uint64_t time_to_die);

// A null `abort` is one that found no room in the journal, and leaves the state.
void enter_aborted(format::Incident* abort);
// Returns the abort, or null if the process was not in that state.
format::Incident* leave_aborted();

// The calling thread's transitions.

void enter_exit_call();
void begin_report(int signal);
void cancel_report();
void finish_report();

// What each state holds. Each is 0 or null outside its state.

uint64_t rescue_time();
int exit_status();
const format::Incident* pending_abort();
int signal_being_reported();
int reported_signal();

}  // namespace ncclguard::crash
