#include "analysis/activity.h"

#include "analysis/pause.h"
#include "analysis/stalls.h"

namespace ncclguard::diagnosis {
namespace {

using Ranks = std::shared_ptr<const std::vector<int>>;

// Below this a process is simply running: its line and its waits change faster than anybody reads them.
constexpr Nanos kShortestIdle = kSecond;
constexpr Nanos kShortestOverdue = 3 * kSecond;
// A record on a network folder is renewed every 30 s, and a client may cache the old file for a minute.
constexpr Nanos kOldestRecord = 120 * kSecond;
constexpr Nanos kFrozenAfter = 5 * kSecond;  // without a sign of life in a live journal

Nanos age_of(const Process& process, WallTime now) {
  return static_cast<Nanos>(std::max<WallTime>(now - process.wall(process.last_seen()), 0));
}

State state_of(const Job& job, const Activity& it, WallTime now) {
  const Process& process = *it.process;
  if (is_gone(end_of(process))) return State::kEnded;
  if (!is_alive(process, now)) return State::kSilent;
  if (process.live && it.age > kFrozenAfter) return State::kFrozen;
  if (it.idle < kShortestIdle) return State::kRunning;
  if (stuck_work(process) != nullptr) return State::kOnGpu;
  return is_waiting(job, process) ? State::kWaiting : State::kOnHost;
}

// Those that wait outside NCCL do not say for whom. It is the ranks that do not wait, if those are no more than they.
Ranks awaited_on_host(const std::vector<Activity>& all) {
  std::vector<int> absent;
  for (const Activity& it : all) {
    if (it.state != State::kWaiting && it.rank != dossier::kNoRank && !exited_well(*it.process))
      absent.push_back(it.rank);
  }
  if (std::ssize(absent) > ranges::count(all, State::kWaiting, &Activity::state)) absent.clear();
  return std::make_shared<std::vector<int>>(std::move(absent));
}

// A frozen rank's journal stands still wherever it was, which may be inside the call.
Ranks awaited_in(const Wait& wait, const std::set<const Process*>& frozen) {
  std::vector<Party> absent = wait.absent;
  ranges::copy_if(wait.waiters, std::back_inserter(absent),
                  [&](const Party& it) { return frozen.contains(it.process); });
  return std::make_shared<std::vector<int>>(ranks_of(absent));
}

void note_waits(const Job& job, std::vector<Activity>& all) {
  std::set<const Process*> frozen;
  for (const Activity& it : all) {
    if (it.state == State::kFrozen) frozen.insert(it.process);
  }
  std::map<const Wait*, Ranks> by_wait;
  for (Activity& it : all) {
    if (it.state != State::kWaiting) continue;
    const Wait* wait = job.waits().oldest(*it.process);
    Ranks& ranks = by_wait[wait];
    if (ranks == nullptr) ranks = wait != nullptr ? awaited_in(*wait, frozen) : awaited_on_host(all);
    it.waits_for = ranks;
    if (wait != nullptr) it.call = wait->party(*it.process).call;
  }
  std::set<const Process*> awaited;
  for (const auto& [wait, ranks] : by_wait) {
    for (const int rank : *ranks) awaited.insert(job.attempt.holder(rank));
  }
  for (Activity& it : all) it.is_awaited = awaited.contains(it.process);
}

// A server's ranks wait for their next request in a broadcast or a receive. A job with a backward pass is no server.
bool may_be_an_idle_server(const Job& job, const std::vector<Activity>& activities) {
  const auto shows_otherwise = [](const Activity& it) {
    return (it.state != State::kWaiting && it.state != State::kOnHost) ||
           ranges::any_of(it.process->collectives,
                          [](const Collective& call) { return (call.site & format::kSiteBackward) != 0; });
  };
  const bool awaits_work = job.waits().all.empty() ? job.pause().may_await_work : job.pause().may_serve;
  return awaits_work && ranges::none_of(activities, shows_otherwise);
}

bool is_hung(const Job& job, const std::vector<Activity>& activities) {
  // A rank whose records are elsewhere may be at work.
  if (!job.attempt.missing_ranks.empty()) return false;
  bool has_waited = false;
  for (const Activity& it : activities) {
    if (!it.is_alive()) continue;
    if (it.idle < stall_time(*it.process) / 10 * 9) return false;
    has_waited = has_waited || (it.idle >= stall_time(*it.process) && stuck_time(job, *it.process) != 0);
  }
  return has_waited && !job.pause().is_rest && !may_be_an_idle_server(job, activities);
}

}  // namespace

std::string_view name(const Activity& activity) {
  constexpr std::array kNames{"running", "waiting", "on_host", "on_gpu", "frozen", "not_observed"};
  if (activity.state == State::kEnded) return state_name(*activity.process);
  return kNames.at(static_cast<size_t>(activity.state));
}

bool is_alive(const Process& process, WallTime now) {
  if (process.live || is_gone(end_of(process))) return process.live;
  return age_of(process, now) < kOldestRecord;
}

bool is_alive(const Attempt& attempt, WallTime now) {
  return ranges::any_of(attempt.processes, [&](const Process* it) { return is_alive(*it, now); });
}

std::vector<Activity> find_activities(const Job& job, WallTime now) {
  const Ranks nobody = std::make_shared<std::vector<int>>();
  std::vector<Activity> all;
  for (const Process* process : job.attempt.processes) {
    Activity& it = all.emplace_back(Activity{process, job.attempt.rank_of(*process)});
    it.idle = before(process->last_seen(), last_progress(*process));
    it.age = is_gone(end_of(*process)) ? 0 : age_of(*process, now);
    it.call = process->collectives.empty() ? nullptr : &process->collectives.back();
    it.waits_for = nobody;
    it.state = state_of(job, it, now);
    if (it.state == State::kFrozen) it.idle += it.age;
    it.is_overdue = it.is_alive() && it.idle >= std::max(kShortestOverdue, Nanos{process->pace.length} * 2000);
  }
  note_waits(job, all);
  return all;
}

Condition condition_of(const Job& job, const std::vector<Activity>& all) {
  if (ranges::none_of(all, &Activity::is_alive))
    return ranges::count(all, State::kSilent, &Activity::state) != 0 ? Condition::kNotObserved : Condition::kEnded;
  if (is_hung(job, all)) return Condition::kHung;
  if (ranges::any_of(all, [](const Activity& it) { return it.is_overdue && it.state == State::kWaiting; }))
    return Condition::kWaiting;
  const bool all_stand = ranges::all_of(all, [](const Activity& it) { return it.is_overdue || !it.is_alive(); });
  return all_stand ? Condition::kIdle : Condition::kRunning;
}

std::string_view name(Condition condition) {
  return std::array{"running", "waiting", "idle", "hung", "ended", "not_observed"}.at(static_cast<size_t>(condition));
}

}  // namespace ncclguard::diagnosis
