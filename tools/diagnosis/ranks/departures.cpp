#include "diagnosis/ranks/departures.h"

#include <algorithm>
#include <csignal>

#include "diagnosis/stuck.h"
#include "diagnosis/waits.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::kSecond;
using dossier::Process;
using format::IncidentKind;

constexpr int64_t kLifeSignAge = kSecond / 5;  // how long after its last sign of life a killed process usually ended
constexpr int64_t kTogether = kSecond;         // the same on a loaded host
constexpr int64_t kKillSpread = 5 * kSecond;   // how far apart a scheduler's signals reach the nodes
constexpr int64_t kClosing = kSecond;          // ncclCommDestroy drops its connections this long before it returns
constexpr int64_t kLongestNotice = 150 * kSecond;  // schedulers kill this soon after their SIGTERM

// It ran its own clean-up after a signal from outside. Python does so on Ctrl-C, and then dies by that signal.
bool caught_its_signal(const Process& process) {
  return fate(process) == Fate::kStopped &&
         (process.self.ending != format::Ending::kSignaled || process.self.status == SIGINT);
}

bool left_by_itself(const Process& process) {
  return fate(process) == Fate::kFailed || fate(process) == Fate::kFinished || caught_its_signal(process);
}

// Peers notice when a rank closes its communicator, which may be well before it exits.
format::Nanos leaving_time(const Case& job, const Process& process) {
  if (exited_on_request(process)) return process.self.asked_to_end;
  format::Nanos time = process.self.ended != 0 ? process.self.ended : process.last_seen();
  if (!left_by_itself(process)) return time;
  for (const format::Communicator& each : process.communicators) {
    const bool is_world = each.size == job.attempt.ranks_expected || job.waits().awaited.contains(&process);
    if (is_world && each.ended != 0 && each.ended >= last_call_time(process)) time = std::min(time, each.ended);
  }
  return time;
}

bool has_trouble_of_its_own(const Case& job, const Process& process) {
  return fault_time(process) != 0 || stuck_time(process, job.waits()) != 0 || fate(process) == Fate::kCrashed ||
         open_incident(process, IncidentKind::kNcclError) != nullptr ||
         open_incident(process, IncidentKind::kAbort) != nullptr;
}

// A clean exit is early only if a peer was left waiting. A receive that was posted in case is not a wait.
bool left_a_peer_waiting(const Case& job, const Process& process) {
  const Waits& waits = job.waits();
  const auto awaited = waits.awaited.find(&process);
  if (awaited == waits.awaited.end()) return false;
  return std::any_of(awaited->second.begin(), awaited->second.end(), [&](size_t index) {
    const Party& waiter = waits.all[index].waiters.front();
    return waiter.call == nullptr || waiter.call->operation < format::Operation::kSend ||
           stuck_time(*waiter.process, waits) != 0;
  });
}

struct Trouble {
  const Process* process;
  dossier::WallTime time;
  bool at_once;  // it would follow a peer's end within moments, as an error does and a time-out does not
};

std::vector<Trouble> first_troubles(const Case& job, const Findings& earlier) {
  std::vector<Trouble> troubles;
  for (const Finding& finding : earlier) {
    const Process* process = finding.where.empty() ? nullptr : finding.where.front().process;
    if (finding.standing > Standing::kFailure) continue;
    if (process == nullptr) process = job.attempt.processes.front();
    troubles.push_back({process, job.clocks().align(*process, finding.when), false});
  }
  for (const Process* process : job.attempt.processes) {
    const format::Incident* error = open_incident(*process, IncidentKind::kNcclError);
    if (error != nullptr) troubles.push_back({process, job.clocks().at(*process, error->time), true});
    if (fault_time(*process) != 0)
      troubles.push_back({process, job.clocks().at(*process, fault_time(*process)), false});
    const format::Nanos stuck = stuck_time(*process, job.waits());
    if (stuck != 0 && (error == nullptr || stuck < error->time))
      troubles.push_back({process, job.clocks().at(*process, stuck), false});
  }
  std::sort(troubles.begin(), troubles.end(), [](const Trouble& a, const Trouble& b) { return a.time < b.time; });
  troubles.resize(std::min(troubles.size(), kMaxSuspects));
  return troubles;
}

bool came_first(const Case& job, const Departure& departure, const std::vector<Trouble>& troubles) {
  return std::all_of(troubles.begin(), troubles.end(), [&](const Trouble& trouble) {
    const int64_t doubt = job.clocks().doubt(*departure.process, *trouble.process);
    // A rank ends of its own accord only by exiting; a kill may be the answer to the trouble.
    const bool exited = departure.fate == Fate::kFailed || departure.fate == Fate::kFinished;
    const bool was_closing = left_by_itself(*departure.process) && job.waits().awaited.contains(departure.process) &&
                             !job.waits().is_waiting(*departure.process);
    if (trouble.at_once) return departure.time <= trouble.time + doubt + (was_closing ? kClosing : 0);
    return departure.time + (exited ? 0 : doubt) + (departure.fate == Fate::kVanished ? kTogether : 0) < trouble.time;
  });
}

// Launchers send SIGTERM once a rank has ended, so in doubt that came second.
const Departure& likeliest_first(const Case& job, const std::vector<Departure>& departures) {
  const Departure* stopped = nullptr;
  const Departure* other = nullptr;
  const auto latest = [](const Departure& each) {
    return each.time + (each.fate == Fate::kVanished ? kLifeSignAge : 0);
  };
  for (const Departure& each : departures) {
    const Departure*& best = each.fate == Fate::kStopped ? stopped : other;
    if (best == nullptr || latest(each) < latest(*best)) best = &each;
  }
  if (stopped == nullptr || other == nullptr) return stopped != nullptr ? *stopped : *other;
  return other->time <= stopped->time + job.clocks().doubt(*stopped->process, *other->process) ? *other : *stopped;
}

bool outlived(const Case& job, const Process& process, const Departure& first) {
  const Fate end = fate(process);
  const auto after_first = [&](format::Nanos time) {
    return job.clocks().at(process, time) - first.time - job.clocks().doubt(process, *first.process);
  };
  const int64_t later = after_first(process.last_seen());
  // Python runs no handler while it waits for the GPU, so a rank can long outlast the signal that it was sent.
  const int64_t asked = after_first(process.self.asked_to_end);
  if (first.fate == Fate::kStopped && process.self.asked_to_end != 0 && asked <= kKillSpread &&
      asked >= -kLongestNotice)
    return false;
  // Only SIGTERM is recorded when caught, and only in a file that was kept up to date.
  const bool may_have_had_it = !exited_on_request(*first.process) || !process.current;
  if (caught_its_signal(*first.process) && may_have_had_it) return later > kLongestNotice;
  if (end == Fate::kRunning) return true;
  const bool noticed = !process.incidents.empty() && has_trouble_of_its_own(job, process);
  // A periodic copy of a journal shows only that its writer lived until then.
  const bool only_copied =
      end == Fate::kNotObserved && process.origin == dossier::Origin::kJournal && process.incidents.empty();
  if (end == first.fate || only_copied) return later > (noticed ? kTogether : kKillSpread);
  // A rank may catch the same SIGTERM, save its state and exit, or be killed when its time is up.
  return first.fate != Fate::kStopped || noticed;
}

}  // namespace

FirstDepartures first_departures(const Case& job, const Findings& earlier) {
  const std::vector<Trouble> troubles = first_troubles(job, earlier);
  std::vector<Departure> departures;
  for (const Process* process : job.attempt.processes) {
    const Departure departure{process, fate(*process), job.clocks().at(*process, leaving_time(job, *process))};
    if (!is_gone(departure.fate) || has_trouble_of_its_own(job, *process)) continue;
    if (departure.fate == Fate::kVanished && !process->current) continue;  // nobody knows when
    if (departure.fate == Fate::kFinished && !left_a_peer_waiting(job, *process)) continue;
    if (came_first(job, departure, troubles)) departures.push_back(departure);
  }
  if (departures.empty()) return {};
  const Departure first = likeliest_first(job, departures);
  std::erase_if(departures, [&](const Departure& each) {
    const int64_t spread = first.fate == Fate::kStopped ? kKillSpread : kTogether;
    return each.fate != first.fate ||
           each.time > first.time + spread + job.clocks().doubt(*each.process, *first.process);
  });
  std::stable_sort(departures.begin(), departures.end(),
                   [](const Departure& a, const Departure& b) { return a.time < b.time; });
  const auto survives = [&](const Process* process) { return outlived(job, *process, first); };
  const auto survivors = std::count_if(job.attempt.processes.begin(), job.attempt.processes.end(), survives);
  return {std::move(departures), static_cast<size_t>(survivors)};
}

bool has_unseen_ends(const dossier::Attempt& attempt) {
  return !attempt.missing_ranks.empty() ||
         std::any_of(attempt.processes.begin(), attempt.processes.end(), [](const Process* process) {
           return (fate(*process) == Fate::kNotObserved || process->killed) && process->incidents.empty();
         });
}

}  // namespace ncclguard::diagnosis
