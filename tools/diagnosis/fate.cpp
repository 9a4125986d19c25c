#include "diagnosis/fate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "diagnosis/health/nccl_cause.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using format::IncidentKind;

constexpr format::Nanos kLongestFarewell = 600 * dossier::kSecond;  // time enough to write a checkpoint
constexpr format::Nanos kShortestOverdue = dossier::kSecond / 2;

bool comes_from_outside(int signal) {
  constexpr std::array kSignals{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGXCPU};
  return std::find(kSignals.begin(), kSignals.end(), signal) != kSignals.end();
}

bool mentions(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::any_of(phrases.begin(), phrases.end(),
                     [text](std::string_view phrase) { return text.find(phrase) != std::string_view::npos; });
}

// A watchdog also aborts over errors that have nothing to do with waiting.
bool had_work_overdue(const dossier::Process& process, const format::Incident& abort) {
  if (const format::Collective* awaited = process.collective(abort.collective)) {
    return awaited->time + kShortestOverdue <= time_out_of(abort);
  }
  return std::any_of(process.streams.begin(), process.streams.end(), [&](const format::Stream& stream) {
    return !process.finished(stream.id, stream.tagged) && stream.moved + kShortestOverdue <= abort.time;
  });
}

}  // namespace

format::Nanos time_out_of(const format::Incident& abort) {
  return abort.time - std::min<format::Nanos>(abort.time, abort.polled_ms_ago * (dossier::kSecond / 1000));
}

bool exited_on_request(const dossier::Process& process) {
  const format::Process& self = process.self;
  const bool exited = self.ending == format::Ending::kExiting || self.ending == format::Ending::kExited;
  if (!exited || self.asked_to_end == 0 || self.ended > self.asked_to_end + kLongestFarewell) return false;
  // One that had closed its communicators was leaving anyway, and the signal may be the launcher's answer to that.
  return process.communicators.empty() ||
         std::any_of(process.communicators.begin(), process.communicators.end(),
                     [&](const auto& each) { return each.ended == 0 || each.ended >= self.asked_to_end; });
}

Fate fate(const dossier::Process& process) {
  if (process.live) return Fate::kRunning;
  if (exited_on_request(process)) return Fate::kStopped;
  const int status = process.self.status;
  switch (process.self.ending) {
    case format::Ending::kExiting:
      // An exit that never returned was cut short; only a status other than 0 says more than that.
      if (status == 0) return process.current || process.killed ? Fate::kVanished : Fate::kNotObserved;
      [[fallthrough]];
    case format::Ending::kExited:
      if (status == 0) return Fate::kFinished;
      return status > kSignalStatusBase && comes_from_outside(status - kSignalStatusBase) ? Fate::kStopped
                                                                                          : Fate::kFailed;
    case format::Ending::kSignaled:
      return comes_from_outside(status) ? Fate::kStopped : Fate::kCrashed;
    default:
      return process.current || process.killed ? Fate::kVanished : Fate::kNotObserved;
  }
}

std::string_view name(Fate fate) {
  constexpr std::array<std::string_view, 7> kNames{"running", "not_observed", "finished", "failed",
                                                   "crashed", "stopped",      "vanished"};
  return kNames.at(static_cast<size_t>(fate));
}

std::string fate_phrase(const dossier::Process& process) {
  const format::Process& self = process.self;
  const bool exiting = self.ending == format::Ending::kExiting;
  if (process.live) return exiting ? fmt::format("is exiting with status {}", self.status) : "is running";
  const char* caught = exited_on_request(process) ? "caught SIGTERM and " : "";
  if (exiting) return fmt::format("{}began to exit with status {}", caught, self.status);
  if (self.ending == format::Ending::kExited) return fmt::format("{}exited with status {}", caught, self.status);
  if (self.ending == format::Ending::kSignaled) return "died by " + signal_name(self.status);
  return process.current || process.killed ? "was killed without warning" : "was running when its record was written";
}

const format::Incident* open_incident(const dossier::Process& process, IncidentKind kind) {
  for (const format::Incident& incident : process.incidents) {
    if (incident.kind == kind && (incident.flags & format::kRecovered) == 0) return &incident;
  }
  return nullptr;
}

format::Nanos fault_time(const dossier::Process& process) {
  for (const format::Incident& incident : process.incidents) {
    if (incident.kind == IncidentKind::kFault || incident.kind == IncidentKind::kDeviceAssert) {
      return std::max<format::Nanos>(incident.time, 1);
    }
  }
  return 0;
}

bool left_behind(const dossier::Process& process, const format::Communicator& end) {
  if (end.state < format::CommunicatorState::kFailed) return false;
  const format::Nanos given_up = std::max(end.ended, end.created);
  return std::any_of(process.communicators.rbegin(), process.communicators.rend(), [&](const auto& later) {
    return later.serial > end.serial && later.collectives > 0 && (later.created >= given_up || later.parent == end.id);
  });
}

format::Nanos cut_off_time(const dossier::Process& process) {
  format::Nanos earliest = 0;
  const auto note = [&](format::Nanos time) { earliest = earliest == 0 ? time : std::min(earliest, time); };
  for (const format::Communicator& end : process.communicators) {
    if (end.state == format::CommunicatorState::kAborted && end.ended != 0 && !left_behind(process, end))
      note(end.ended);
  }
  const format::Incident* error = open_incident(process, IncidentKind::kNcclError);
  if (error != nullptr && is_giving_up(process, *error)) note(error->time);
  return earliest;
}

bool is_giving_up(const dossier::Process& process, const format::Incident& incident) {
  const std::string_view message = process.text(incident.message);
  const bool peer_is_gone =
      mentions(message, {"remote process exited", "ncclRemoteError", "Connection closed by", "Connection reset by peer",
                         "Connection refused", "Broken pipe", "NCCL communicator was aborted"});
  if (incident.kind == IncidentKind::kNcclError) return incident.code == kRemoteError || peer_is_gone;
  if (incident.kind != IncidentKind::kAbort && incident.kind != IncidentKind::kSignal) return false;
  if (is_by_watchdog(incident) && fault_time(process) == 0 && had_work_overdue(process, incident)) return true;
  // PyTorch's heartbeat monitor aborts with no exception, when the watchdog is stuck or another rank timed out.
  return peer_is_gone || dossier::padded(incident.thread_name) == "pt_nccl_heartbt" ||
         mentions(message, {"collective operation timeout", "watchdog got stuck", "observed a flight recorder dump"});
}

}  // namespace ncclguard::diagnosis
