// How a process ended, and whether it brought that on itself.
#pragma once

#include <string>

#include "dossier/process.h"

namespace ncclguard::diagnosis {

// A shell's exit status for a death by a signal is this plus the signal's number.
inline constexpr int kSignalStatusBase = 128;

enum class Fate {
  kRunning,
  kNotObserved,  // its record was written before the end, if there was one
  kFinished,     // exit status 0
  kFailed,       // another exit status
  kCrashed,      // SIGABRT, SIGSEGV or their like
  kStopped,      // a signal from outside, such as SIGTERM, the exit status that stands for one, or an exit after one
  kVanished,     // its journal just ends: SIGKILL, an uncaught SIGTERM, or the node went down
};

Fate fate(const dossier::Process& process);
std::string_view name(Fate fate);
std::string fate_phrase(const dossier::Process& process);  // "exited with status 1"
inline bool is_gone(Fate fate) { return fate != Fate::kRunning && fate != Fate::kNotObserved; }

// Whether it caught a SIGTERM and then exited, with whatever status.
bool exited_on_request(const dossier::Process& process);

// The first of that kind that the job did not work past, or null.
const format::Incident* open_incident(const dossier::Process& process, format::IncidentKind kind);

// When its first sticky CUDA error was noticed, or 0.
format::Nanos fault_time(const dossier::Process& process);

// Whether the process gave up on this communicator and went on to work on a new one.
bool left_behind(const dossier::Process& process, const format::Communicator& end);

// When the process began to abort communicators, or one of them failed; 0 if neither. Kernels that were waiting return
// then, so a collective seen to finish later may never have been carried out.
format::Nanos cut_off_time(const dossier::Process& process);

inline bool is_by_watchdog(const format::Incident& incident) { return (incident.flags & format::kByWatchdog) != 0; }

// When the watchdog behind that abort last found its work unfinished. It may write dumps for a minute before it aborts.
format::Nanos time_out_of(const format::Incident& abort);

// An abort or NCCL error that only says that the process gave up on its peers: a time-out, a remote error.
bool is_giving_up(const dossier::Process& process, const format::Incident& incident);

}  // namespace ncclguard::diagnosis
