#include "analysis/departures.h"

#include <csignal>

#include "analysis/exceptions.h"
#include "analysis/fault/faults.h"
#include "analysis/gpu_errors.h"
#include "analysis/pause.h"
#include "analysis/stalls.h"
#include "dossier/lost_peers.h"

namespace ncclguard::diagnosis {
namespace {

constexpr int64_t kLifeSignAge = kSecond / 5;     // how long after its last sign of life a killed process usually ended
constexpr int64_t kTogether = kSecond;            // the same on a loaded host
constexpr int64_t kKillSpread = 5 * kSecond;      // how far apart a scheduler's signals reach the nodes
constexpr int64_t kClosing = kSecond;             // ncclCommDestroy drops its connections this long before it returns
constexpr int64_t kLauncherDelay = kSecond / 50;  // a launcher takes longer to notice an end and answer it
constexpr int64_t kLongestNotice = 150 * kSecond;  // schedulers kill this soon after their SIGTERM

// It ran its own clean-up after a signal from outside. Python does so on Ctrl-C, and then dies by that signal.
bool caught_its_signal(const Process& process) {
  return end_of(process) == End::kStopped &&
         (process.self.ending != format::Ending::kSignaled || process.self.status == SIGINT);
}

bool left_by_itself(const Process& process) {
  return end_of(process) == End::kFailed || end_of(process) == End::kFinished || caught_its_signal(process);
}

// Peers notice when a rank closes its communicator, which may be well before it exits.
Nanos leaving_time(const Job& job, const Process& process) {
  if (const Notice notice = heeded_notice(process); notice.signal != 0) return notice.time;
  Nanos time = process.self.ended != 0 ? process.self.ended : process.last_seen();
  if (!left_by_itself(process)) return time;
  for (const Communicator& each : process.communicators) {
    const bool is_world = each.size == job.attempt.ranks_expected || job.waits().awaited.contains(&process);
    if (is_world && each.ended != 0 && each.ended >= last_call_time(process)) time = std::min(time, each.ended);
  }
  return time;
}

// When an exception told it that a peer had gone, or 0.
Nanos lost_peer_time(const Job& job, const Process& process) {
  const format::Exception* exception = fatal_exception(process);
  return exception != nullptr && echo_of(job, process, *exception) == Echo::kLostPeer ? exception->time : 0;
}

// For whom a rank waits on the host is not recorded, so the few that had left are taken.
bool few_left_peers_on_the_host(const Job& job) {
  const std::vector<const Process*>& all = job.attempt.processes;
  const size_t left = ranges::count_if(all, [](const Process* it) { return exited_well(*it); });
  return left != 0 && 2 * left <= all.size() && ranges::any_of(all, [&](const Process* it) {
           return lost_peer_time(job, *it) != 0 || (waits_on_host(job, *it) && stuck_time(job, *it) != 0);
         });
}

bool has_trouble_of_its_own(const Job& job, const Process& process) {
  return lost_peer_time(job, process) != 0 || fault_time(process) != 0 || stuck_time(job, process) != 0 ||
         end_of(process) == End::kCrashed || open_incident(process, IncidentKind::kNcclError) != nullptr ||
         open_incident(process, IncidentKind::kAbort) != nullptr;
}

// A clean exit is early only if a peer was left waiting. A receive that was posted in case is not a wait.
bool left_a_peer_waiting(const Job& job, const Process& process) {
  const Waits& waits = job.waits();
  const auto awaited = waits.awaited.find(&process);
  if (awaited == waits.awaited.end()) return false;
  return ranges::any_of(awaited->second, [&](size_t index) {
    const Party& waiter = waits.all[index].waiters.front();
    return waiter.call == nullptr || is_collective(*waiter.call) || stuck_time(job, *waiter.process) != 0;
  });
}

// How soon after a peer's end a trouble would follow from it.
enum class Delay {
  kUnknown,     // a time-out, or a fault in the process's own work
  kConnection,  // an NCCL error: within moments
  kMemory,      // a failed access to the peer's GPU memory: at once
};

struct Trouble {
  const Process* process;
  WallTime time;
  Delay delay = Delay::kUnknown;
};

std::vector<Trouble> first_troubles(const Job& job) {
  std::set<const Process*> touched_peers;
  for (const Fault& fault : job.faults().examined) {
    if (fault.may_be_a_peers()) touched_peers.insert(fault.context.process);
  }
  for (const GpuError& error : job.gpu_errors().all) {
    if (error.may_be_a_peers()) touched_peers.insert(error.place.process);
  }
  std::vector<Trouble> troubles;
  for (const Process* process : job.attempt.processes) {
    const auto add = [&](Nanos time, Delay delay) {
      if (time != 0) troubles.push_back({process, job.clocks.at(*process, time), delay});
    };
    const Incident* error = open_incident(*process, IncidentKind::kNcclError);
    if (error != nullptr) add(error->time, Delay::kConnection);
    add(lost_peer_time(job, *process), Delay::kConnection);
    const Nanos fault = fault_time(*process);
    add(fault, touched_peers.contains(process) ? Delay::kMemory : Delay::kUnknown);
    const Nanos stuck = stuck_time(job, *process);
    if ((error == nullptr || stuck < error->time) && (fault == 0 || stuck < fault)) add(stuck, Delay::kUnknown);
  }
  ranges::sort(troubles, {}, &Trouble::time);
  troubles.resize(std::min(troubles.size(), kMaxSuspects));
  return troubles;
}

bool came_first(const Job& job, const Departure& departure, const Trouble& trouble) {
  const Process& process = *departure.process;
  const int64_t doubt = job.clocks.doubt(process, *trouble.process);
  if (trouble.delay == Delay::kUnknown) return clearly_before(job, departure, *trouble.process, trouble.time);
  // A launcher's kill takes longer than this, however little is known of the clocks.
  if (trouble.delay == Delay::kMemory) return departure.time <= trouble.time + std::min(doubt, kLifeSignAge);
  const bool was_closing = left_by_itself(process) && !job.waits().is_waiting(process) &&
                           (job.waits().awaited.contains(&process) || lost_peer_time(job, *trouble.process) != 0);
  return departure.time <= trouble.time + doubt + (was_closing ? kClosing : 0);
}

// Launchers send SIGTERM once a rank has ended, so in doubt that came second.
const Departure& likeliest_first(const Job& job, const std::vector<Departure>& departures) {
  const Departure* stopped = nullptr;
  const Departure* other = nullptr;
  const auto latest = [](const Departure& each) { return each.time + (each.how == End::kVanished ? kLifeSignAge : 0); };
  for (const Departure& each : departures) {
    const Departure*& best = each.how == End::kStopped ? stopped : other;
    if (best == nullptr || latest(each) < latest(*best)) best = &each;
  }
  if (stopped == nullptr || other == nullptr) return stopped != nullptr ? *stopped : *other;
  return other->time <= stopped->time + job.clocks.doubt(*stopped->process, *other->process) ? *other : *stopped;
}

// Whether the process got the signal that stopped `first`; nothing where the records do not say. A launcher answers an
// end with SIGTERM, and an older shim recorded no other.
std::optional<bool> got_the_same_signal(const Job& job, const Process& process, const Departure& first) {
  const format::Process& self = process.self;
  const format::Process& firsts = first.process->self;
  const int signal = stopping_signal(*first.process);
  if (signal == 0) return std::nullopt;
  if (&process == first.process) return true;
  const auto after_first = [&](Nanos time) { return job.clocks.at(process, time) - first.time; };
  if (signal == SIGTERM) {
    const bool by_launcher = self.ending == format::Ending::kSignaled && self.status == SIGTERM &&
                             self.asked_to_end == 0 && self.signal_sender == self.parent_pid;
    const bool by_another = firsts.signal_sender != 0 && firsts.signal_sender != firsts.parent_pid;
    const bool are_siblings = self.parent_pid == firsts.parent_pid && process.node() == first.process->node();
    if (by_launcher && by_another && are_siblings && self.ended > firsts.ended + kLauncherDelay) return false;
    return std::nullopt;
  }
  const Nanos got = self.signal == signal ? self.signaled : stopping_signal(process) == signal ? self.ended : 0;
  if (got != 0 && std::abs(after_first(got)) <= kLongestNotice + job.clocks.doubt(process, *first.process)) return true;
  const bool is_recorded = process.current && (firsts.signal == signal || firsts.signal_sender != 0);
  // One rank may get the signal and tell the others, which then end well.
  if (is_recorded && end_of(process) != End::kFinished) return false;
  return std::nullopt;
}

bool outlived(const Job& job, const Process& process, const Departure& first) {
  if (process.stopped_by_job && !first.process->stopped_by_job) return true;
  if (const std::optional<bool> got_it = got_the_same_signal(job, process, first)) return !*got_it;
  const End end = end_of(process);
  const auto after_first = [&](Nanos time) {
    return job.clocks.at(process, time) - first.time - job.clocks.doubt(process, *first.process);
  };
  const int64_t later = after_first(process.last_seen());
  // Python runs no handler while it waits for the GPU, so a rank can long outlast the signal that it was sent.
  const int64_t asked = after_first(process.self.asked_to_end);
  if (first.how == End::kStopped && process.self.asked_to_end != 0 && asked <= kKillSpread && asked >= -kLongestNotice)
    return false;
  // A caught signal shows only in a file that was kept up to date.
  const bool may_have_had_it = heeded_notice(*first.process).signal == 0 || !process.current;
  if (caught_its_signal(*first.process) && may_have_had_it) return later > kLongestNotice;
  if (end == End::kRunning) return true;
  const bool noticed = !process.incidents.empty() && has_trouble_of_its_own(job, process);
  // A periodic copy of a journal shows only that its writer lived until then.
  const bool only_copied =
      end == End::kNotObserved && process.origin == dossier::Origin::kJournal && process.incidents.empty();
  if (end == first.how || only_copied) return later > (noticed ? kTogether : kKillSpread);
  // A rank may catch the same SIGTERM, save its state and exit, or be killed when its time is up.
  return first.how != End::kStopped || noticed;
}

}  // namespace

Departures find_departures(const Job& job) {
  const std::vector<Trouble> troubles = first_troubles(job);
  const bool left_the_host = few_left_peers_on_the_host(job);
  std::vector<Departure> departures;
  for (const Process* process : job.attempt.processes) {
    const Departure departure{process, end_of(*process), job.clocks.at(*process, leaving_time(job, *process))};
    if (!is_gone(departure.how) || process->dismissed || has_trouble_of_its_own(job, *process)) continue;
    if (departure.how == End::kVanished && !process->current) continue;  // nobody knows when
    if (departure.how == End::kFinished && !left_the_host && !left_a_peer_waiting(job, *process)) continue;
    if (ranges::all_of(troubles, [&](const Trouble& it) { return came_first(job, departure, it); }))
      departures.push_back(departure);
  }
  if (departures.empty()) return {};
  const auto was_stopped = [](const Departure& it) { return it.process->stopped_by_job; };
  if (!ranges::all_of(departures, was_stopped)) std::erase_if(departures, was_stopped);
  const Departure first = likeliest_first(job, departures);
  std::erase_if(departures, [&](const Departure& each) {
    const int64_t spread = first.how == End::kStopped ? kKillSpread : kTogether;
    return each.how != first.how || got_the_same_signal(job, *each.process, first) == false ||
           each.time > first.time + spread + job.clocks.doubt(*each.process, *first.process);
  });
  ranges::stable_sort(departures, {}, &Departure::time);
  const auto survives = [&](const Process* process) { return outlived(job, *process, first); };
  // A pool is judged by one worker, and its parent and the other workers stand by.
  const bool is_pool = job.attempt.processes.size() == 1 && (first.process->self.flags & format::kWorker) != 0;
  const auto cleaned_up = [&](const Process* it) {
    return is_pool && first.how == End::kVanished && it->self.dismissed != 0;
  };
  const auto survivors =
      ranges::count_if(job.attempt.processes, survives) + ranges::count_if(job.attempt.bystanders, cleaned_up);
  return {std::move(departures), static_cast<size_t>(survivors)};
}

// A rank ends of its own accord only by exiting; a kill may be the answer to the trouble.
bool clearly_before(const Job& job, const Departure& departure, const Process& other, WallTime time) {
  const int64_t doubt = departure.exited() ? 0 : job.clocks.doubt(*departure.process, other);
  return departure.time + doubt + (departure.how == End::kVanished ? kTogether : 0) < time;
}

bool lost_a_peer(const Job& job, const Process& process, Nanos time) {
  return !job.departures().together.empty() || ranges::any_of(job.attempt.processes, [&](const Process* peer) {
    const Incident* crash = peer != &process && fault_time(*peer) == 0 ? fatal_incident(*peer) : nullptr;
    const int64_t doubt = std::min(job.clocks.doubt(*peer, process), kLifeSignAge);
    return crash != nullptr && job.clocks.at(*peer, crash->time) <= job.clocks.at(process, time) + doubt;
  });
}

bool has_unseen_ends(const Attempt& attempt) {
  return !attempt.missing_ranks.empty() || ranges::any_of(attempt.processes, [](const Process* process) {
    return (end_of(*process) == End::kNotObserved || process->killed) && process->incidents.empty();
  });
}

bool may_follow_unseen_end(const Job& job, const Departure& departure) {
  return ranges::any_of(job.attempt.processes, [&](const Process* other) {
    const int64_t silence = departure.time - job.clocks.at(*other, other->last_seen());
    return dossier::is_unfinished_copy(*other) && silence > kLifeSignAge && silence < kKillSpread;
  });
}

// The victim cannot see its own kill counted, but a neighbour in its cgroup that outlives it does.
bool was_oom_killed(const Attempt& attempt, const Process& process) {
  const format::Process& self = process.self;
  return self.oom_kills >= 0 && ranges::any_of(attempt.processes, [&](const Process* other) {
           return other->node() == process.node() && other->self.memory_limit_bytes == self.memory_limit_bytes &&
                  other->self.oom_kills_at_start == self.oom_kills_at_start && other->self.oom_kills > self.oom_kills;
         });
}

}  // namespace ncclguard::diagnosis
