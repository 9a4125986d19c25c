// How a process ended, and whether it brought that on itself.
#pragma once

#include "analysis/records.h"

namespace ncclguard::diagnosis {

// A shell's exit status for a death by a signal is this plus the signal's number.
inline constexpr int kSignalStatusBase = 128;

enum class End {
  kRunning,
  kNotObserved,  // its record was written before the end, if there was one
  kFinished,     // exit status 0, or its own job stopped it when it was no longer needed
  kFailed,       // another exit status
  kCrashed,      // SIGABRT, SIGSEGV or their like
  kStopped,      // a signal from outside, such as SIGTERM, the exit status that stands for one, or an exit after one
  kVanished,     // its journal just ends: SIGKILL, or the node went down
};

End end_of(const Process& process);
std::string_view name(End end);  // as the JSON spells it
// The same for a process. One that its launcher dismissed counts as finished, but is shown as stopped.
inline std::string_view state_name(const Process& process) {
  return name(process.dismissed ? End::kStopped : end_of(process));
}
inline bool is_gone(End end) { return end != End::kRunning && end != End::kNotObserved; }
inline bool exited_well(const Process& process) { return end_of(process) == End::kFinished && !process.dismissed; }
// How a process that is gone ended. Signatures hash it, so it must not change.
std::string end_key(const Process& process);
std::string signal_name(int number);  // "SIGSEGV"

// The signal from outside that it caught and then ended over, with whatever status. `signal` is 0 if there is none.
struct Notice {
  int signal = 0;
  Nanos time = 0;
};
Notice heeded_notice(const Process& process);

// The signal that stopped it, caught or not, or 0.
int stopping_signal(const Process& process);

// Whether it ended well or has not ended, and worked past all its incidents.
bool is_untroubled(const Process& process);

// The abort or signal that ended it, or null.
const Incident* fatal_incident(const Process& process);

// Whether the process gave up on this communicator and went on to work on a new one.
bool left_behind(const Process& process, const Communicator& comm);

// When the process began to abort communicators, or one of them failed; 0 if neither. Kernels that were waiting return
// then, so a collective seen to finish later may never have been carried out.
Nanos cut_off_time(const Process& process);

inline bool is_by_sanitizer(const Incident& incident) { return (incident.flags & format::kBySanitizer) != 0; }
inline bool is_by_watchdog(const Incident& incident) { return (incident.flags & format::kByWatchdog) != 0; }

// When the watchdog behind that abort last found its work unfinished. It may write dumps for a minute before it aborts.
Nanos time_out_of(const Incident& abort);

// An abort or NCCL error that only says that the process gave up on its peers: a time-out, a remote error.
bool is_giving_up(const Process& process, const Incident& incident);

}  // namespace ncclguard::diagnosis
