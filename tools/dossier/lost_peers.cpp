#include "dossier/lost_peers.h"

#include <algorithm>
#include <csignal>

#include "dossier/liveness.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/nccl.h"
#include "ncclguard/vendor/python.h"

namespace ncclguard::dossier {
namespace {

using format::IncidentKind;

constexpr int64_t kLauncherDelay = 6 * kSecond;  // torchrun has looked at its workers as seldom as every 5 s
constexpr int64_t kClockSkew = kSecond;          // between hosts

enum class Cause { kItsOwn, kFault, kLostPeer, kLauncher };

struct Trouble {
  const Process* process = nullptr;
  format::Nanos time = 0;
  Cause cause = Cause::kItsOwn;

  WallTime wall() const { return process->wall(time); }
};

Cause cause_of(const Process& process, const format::Incident& incident) {
  if (incident.kind == IncidentKind::kFault)
    return incident.code == vendor::kContainedError ? Cause::kLostPeer : Cause::kFault;
  const bool closed = std::ranges::any_of(vendor::kNcclWarnings, [&](const vendor::NcclWarning& it) {
    return it.cause == vendor::NcclCause::kPeerClosed &&
           process.text(incident.message).find(it.phrase) != it.phrase.npos;
  });
  if (incident.kind == IncidentKind::kException) {
    const std::string_view message = process.text(incident.message);
    const bool lost =
        vendor::mentions(message, vendor::kAboutPeers) && vendor::mentions(message, vendor::kLostConnection);
    return lost ? Cause::kLostPeer : Cause::kItsOwn;
  }
  const bool remote = incident.kind == IncidentKind::kNcclError && incident.code == vendor::kRemoteError;
  return closed || remote ? Cause::kLostPeer : Cause::kItsOwn;
}

// A kernel of NCCL's faults when the peer whose memory it touches has gone.
bool was_running_a_collective(const Process& process) {
  return std::ranges::any_of(process.history().launches, [&](const format::Launch& it) {
    return it.collective != 0 && !process.finished(it.stream, it.ordinal) &&
           (it.ordinal == 1 || process.finished(it.stream, it.ordinal - 1));
  });
}

Trouble first_trouble(const Attempt& attempt) {
  Trouble first;
  for (const Process* process : attempt.processes) {
    const auto note = [&](format::Nanos time, Cause cause) {
      if (time != 0 && (first.process == nullptr || process->wall(time) < first.wall())) first = {process, time, cause};
    };
    for (const format::Incident& incident : process->incidents) {
      if ((incident.flags & format::kRecovered) == 0 && incident.kind != IncidentKind::kBreach)
        note(incident.time, cause_of(*process, incident));
    }
    const format::Process& self = process->self;
    const Cause sigterm =
        self.signal_sender == 0 || self.signal_sender == self.parent_pid ? Cause::kLauncher : Cause::kItsOwn;
    note(self.asked_to_end, sigterm);
    note(self.signaled, Cause::kItsOwn);
    note(self.ended, self.ending == format::Ending::kSignaled && self.status == SIGTERM ? sigterm : Cause::kItsOwn);
    if (!process->live && (process->current || process->killed) && self.ended == 0)
      note(process->last_seen(), Cause::kItsOwn);
  }
  return first;
}

// The number of the group's newest collective that needs every member and had finished by then.
uint64_t finished_by_all(const Group& group, WallTime until) {
  using enum format::Operation;
  uint64_t newest = 0;
  for (const Member& member : group.members) {
    const std::vector<format::Collective>& calls = member.process->collectives;
    const auto found = std::find_if(calls.rbegin(), calls.rend(), [&](const format::Collective& call) {
      const format::Operation is = call.operation;
      return call.communicator == member.comm->serial && call.checked != 0 &&
             (is == kAllReduce || is == kAllGather || is == kReduceScatter || is == kAllToAll) &&
             member.process->wall(call.checked) < until;
    });
    if (found != calls.rend()) newest = std::max(newest, found->number);
  }
  return newest;
}

// A process that took part in a collective which its copy lacks has outlived that copy.
bool is_outdated(const Attempt& attempt, const Process& copy, WallTime until) {
  return std::ranges::any_of(attempt.groups, [&](const Group& group) {
    const auto own = std::ranges::find(group.members, &copy, &Member::process);
    if (own == group.members.end()) return group.size == attempt.ranks_expected && finished_by_all(group, until) != 0;
    return own->comm->collectives < finished_by_all(group, until);
  });
}

bool may_follow_death_of(const Trouble& trouble, const Process& silent) {
  const Process& peer = *trouble.process;
  const int64_t skew = peer.node() == silent.node() ? 0 : kClockSkew;
  const WallTime last_sign = silent.wall(silent.last_seen());
  const int64_t silence = trouble.wall() - last_sign;
  if (peer.node() == silent.node() && peer.self.signal_sender == silent.self.pid) return false;
  if (silence < -skew || (trouble.cause == Cause::kLauncher && silence > kLauncherDelay)) return false;
  // A job that hangs is cancelled sooner or later.
  const auto moved_lately = [&](const format::Stream& it) { return it.moved + kLauncherDelay > trouble.time; };
  if (trouble.cause == Cause::kLauncher && !peer.streams.empty() && std::ranges::none_of(peer.streams, moved_lately))
    return false;
  // Copies that were taken together all end at about the same time.
  return peer.self.ended != 0 || peer.wall(peer.last_seen()) - last_sign > kLongestSilence + skew;
}

// Any rank that is not known to have been there at the first trouble may have caused it, so there must be just one.
// A stall proves no death: a rank may wait for another reason, and be copied before it does.
const Process* find_killed(const Attempt& attempt) {
  std::vector<const Process*> silent = attempt.processes;
  std::erase_if(silent, [](const Process* it) { return !is_unfinished_copy(*it) || !it->incidents.empty(); });
  if (silent.empty() || !attempt.missing_ranks.empty()) return nullptr;
  const Trouble trouble = first_trouble(attempt);
  if (trouble.cause == Cause::kItsOwn) return nullptr;
  if (trouble.cause == Cause::kFault && !was_running_a_collective(*trouble.process)) return nullptr;
  std::erase_if(silent, [&](const Process* it) {
    return it->node() == trouble.process->node() && it->wall(it->last_seen()) > trouble.wall();
  });
  const bool explains = silent.size() == 1 && !silent.front()->dismissed &&
                        may_follow_death_of(trouble, *silent.front()) &&
                        !is_outdated(attempt, *silent.front(), trouble.wall());
  return explains ? silent.front() : nullptr;
}

}  // namespace

bool is_unfinished_copy(const Process& process) {
  return !process.current && process.origin == Origin::kJournal && (process.self.flags & format::kSnapshot) == 0 &&
         process.self.ending == format::Ending::kNone;
}

void infer_kills(Dossier& dossier) {
  for (const Attempt& attempt : dossier.attempts) {
    if (const Process* killed = find_killed(attempt))
      dossier.processes[static_cast<size_t>(killed - dossier.processes.data())].current = true;
  }
}

}  // namespace ncclguard::dossier
