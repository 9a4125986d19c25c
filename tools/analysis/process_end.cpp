#include "analysis/process_end.h"

#include <fmt/format.h>

#include <csignal>

#include "analysis/nccl_cause.h"

namespace ncclguard::diagnosis {
namespace {

constexpr Nanos kMaxShutdownTime = 600 * kSecond;  // time enough to write a checkpoint
constexpr uint32_t kMaxShutdownRounds = 2;         // the step under way, and one in which the ranks agree to stop
constexpr Nanos kShortestOverdue = kSecond / 2;

bool comes_from_outside(int signal) {
  constexpr std::array kSignals{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGXCPU};
  return ranges::find(kSignals, signal) != kSignals.end();
}

bool was_ended_by_sanitizer(const Process& process) {
  const Incident* abort = open_incident(process, IncidentKind::kAbort);
  return process.self.ending == format::Ending::kNone && abort != nullptr && is_by_sanitizer(*abort);
}

// A watchdog also aborts over errors that have nothing to do with waiting.
bool had_work_overdue(const Process& process, const Incident& abort) {
  if (const Collective* awaited = process.collective(abort.collective)) {
    return awaited->time + kShortestOverdue <= time_out_of(abort);
  }
  return ranges::any_of(process.streams, [&](const format::Stream& stream) {
    return !process.finished(stream.id, stream.tagged) && stream.moved + kShortestOverdue <= abort.time;
  });
}

}  // namespace

Nanos time_out_of(const Incident& abort) { return before(abort.time, abort.polled_ms_ago * (kSecond / 1000)); }

Notice heeded_notice(const Process& process) {
  const format::Process& self = process.self;
  const bool exited = self.ending == format::Ending::kExiting || self.ending == format::Ending::kExited;
  const auto ended_over = [&](Nanos time) {
    if (time == 0 || self.ended > time + kMaxShutdownTime) return false;
    // One that had closed its communicators was leaving anyway, and the signal may be the launcher's answer to that.
    return process.communicators.empty() || ranges::any_of(process.communicators, [&](const auto& each) {
             return each.ended == 0 || each.ended >= time;
           });
  };
  Notice notice;
  if (exited && ended_over(self.asked_to_end)) notice = {SIGTERM, self.asked_to_end};
  // Any other signal may only ask for a checkpoint, after which the job runs on.
  const bool raised_again = self.ending == format::Ending::kSignaled && self.status == self.signal;
  if ((exited || raised_again) && self.rounds_after_signal <= kMaxShutdownRounds && ended_over(self.signaled) &&
      (notice.signal == 0 || self.signaled < notice.time))
    notice = {self.signal, self.signaled};
  return notice;
}

int stopping_signal(const Process& process) {
  if (const int caught = heeded_notice(process).signal) return caught;
  const int status = process.self.status;
  if (process.self.ending == format::Ending::kSignaled)
    return comes_from_outside(status) || status == SIGALRM || status == SIGPWR || status >= SIGRTMIN ? status : 0;
  return status > kSignalStatusBase && comes_from_outside(status - kSignalStatusBase) ? status - kSignalStatusBase : 0;
}

End end_of(const Process& process) {
  using enum format::Ending;
  const format::Process& self = process.self;
  if (process.live) return End::kRunning;
  if (process.dismissed) return End::kFinished;
  if (self.ending != kNone && stopping_signal(process) != 0) return End::kStopped;
  if (self.ending == kSignaled || was_ended_by_sanitizer(process)) return End::kCrashed;
  if (self.ending == kExited) return self.status == 0 ? End::kFinished : End::kFailed;
  // An exit that never returned was cut short; only a status other than 0 says more than that.
  if (self.ending == kExiting && self.status != 0) return End::kFailed;
  return process.current || process.killed ? End::kVanished : End::kNotObserved;
}

std::string_view name(End end) {
  constexpr std::array<std::string_view, 7> kNames{"running", "not_observed", "finished", "failed",
                                                   "crashed", "stopped",      "vanished"};
  return kNames.at(static_cast<size_t>(end));
}

std::string signal_name(int number) {
  constexpr std::array kNames{"HUP",  "INT",  "QUIT", "ILL",  "TRAP", "ABRT", "BUS",    "FPE",  "KILL",
                              "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT",
                              "STOP", "TSTP", "TTIN", "TTOU", "URG",  "XCPU", "XFSZ"};
  if (number < 1 || number > std::ssize(kNames)) return fmt::format("signal {}", number);
  return fmt::format("SIG{}", kNames.at(number - 1));
}

std::string end_key(const Process& process) {
  const format::Process& self = process.self;
  if (self.ending == format::Ending::kSignaled) return "died by " + signal_name(self.status);
  if (self.ending == format::Ending::kNone) return "was killed without warning";
  const int caught = heeded_notice(process).signal;
  const bool status_says_it = caught != SIGTERM && self.status == kSignalStatusBase + caught;
  return fmt::format("{}{} with status {}",
                     caught == 0 || status_says_it ? "" : "caught " + signal_name(caught) + " and ",
                     self.ending == format::Ending::kExiting ? "began to exit" : "exited", self.status);
}

bool is_untroubled(const Process& process) {
  const End end = end_of(process);
  return (end == End::kFinished || !is_gone(end)) && ranges::none_of(process.incidents, [&](const Incident& it) {
           return is_open(it) &&
                  !(end == End::kFinished && (it.kind == IncidentKind::kStall || it.kind == IncidentKind::kSignal));
         });
}

// A signal that the program's own handler dealt with is no crash, so the last one counts.
const Incident* fatal_incident(const Process& process) {
  if (const Incident* abort = open_incident(process, IncidentKind::kAbort)) return abort;
  if (end_of(process) == End::kRunning || end_of(process) == End::kFinished) return nullptr;
  const Incident* last = nullptr;
  for (const Incident& incident : process.incidents) {
    if (incident.kind == IncidentKind::kSignal && is_open(incident)) last = &incident;
  }
  return last;
}

bool left_behind(const Process& process, const Communicator& comm) {
  if (comm.state < format::CommunicatorState::kFailed) return false;
  const Nanos given_up = std::max(comm.ended, comm.created);
  return std::any_of(process.communicators.rbegin(), process.communicators.rend(), [&](const auto& later) {
    return later.serial > comm.serial && later.collectives > 0 &&
           (later.created >= given_up || later.parent == comm.id);
  });
}

Nanos cut_off_time(const Process& process) {
  Nanos earliest = 0;
  const auto note = [&](Nanos time) { earliest = earliest == 0 ? time : std::min(earliest, time); };
  for (const Communicator& comm : process.communicators) {
    if (comm.state == format::CommunicatorState::kAborted && comm.ended != 0 && !left_behind(process, comm))
      note(comm.ended);
  }
  const Incident* error = open_incident(process, IncidentKind::kNcclError);
  if (error != nullptr && is_giving_up(process, *error)) note(error->time);
  return earliest;
}

bool is_giving_up(const Process& process, const Incident& incident) {
  const std::string_view message = process.text(incident.message);
  const bool says_so = mentions(message, vendor::kGivingUp);
  const bool closed = cause_in_warning(message) == NcclCause::kPeerClosed;
  if (incident.kind == IncidentKind::kNcclError) return incident.code == vendor::kRemoteError || says_so || closed;
  if (incident.kind != IncidentKind::kAbort && incident.kind != IncidentKind::kSignal) return false;
  if (is_by_watchdog(incident) && fault_time(process) == 0 && had_work_overdue(process, incident)) return true;
  // Any program may lose a connection, to a database or a metrics server. Only these libraries talk to peers.
  const bool to_a_peer = is_by_watchdog(incident) || mentions(message, vendor::kRaisedByCollectives) ||
                         mentions(process.text(incident.call), vendor::kRaisedByCollectives);
  return says_so || (closed && to_a_peer) || dossier::padded(incident.thread_name) == vendor::kHeartbeatThread;
}

}  // namespace ncclguard::diagnosis
