#include "analysis/stalls.h"

#include "analysis/exceptions.h"
#include "analysis/pause.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {

Nanos stuck_time(const Job& job, const Process& process) {
  // An abort of its communicators after this long a wait is a time-out; a sooner one is clean-up after something else.
  constexpr Nanos kShortestTimeOut = 2 * kSecond;
  constexpr Nanos kShortestOwnTimeOut = 10 * kSecond;  // the same for a program that just exits with an error
  if (end_of(process) == End::kFinished) return 0;
  for (const Incident& incident : process.incidents) {
    if (!is_open(incident)) continue;
    if (incident.kind == IncidentKind::kStall) return incident.time;
    if (is_giving_up(process, incident)) return is_by_watchdog(incident) ? time_out_of(incident) : incident.time;
  }
  if (const format::Exception* exception = fatal_exception(process);
      exception != nullptr && echo_of(job, process, *exception) == Echo::kTimeOut) {
    return exception->time;
  }
  if (const Nanos overdue = overdue_time(job, process)) return overdue;
  const Nanos aborted = cut_off_time(process);
  const Nanos cut_off = aborted == 0 && end_of(process) == End::kFailed ? process.self.ended : aborted;
  const Wait* wait = cut_off != 0 ? job.waits().oldest(process) : nullptr;
  const Nanos shortest = aborted != 0 ? kShortestTimeOut : kShortestOwnTimeOut;
  return wait != nullptr && before(cut_off, wait->party(process).since()) >= shortest ? cut_off : 0;
}

const Process* first_stuck(const Job& job) {
  std::map<WallTime, const Process*> by_time;
  for (const Process* process : job.attempt.processes) {
    if (const Nanos stuck = stuck_time(job, *process)) by_time.emplace(job.clocks.at(*process, stuck), process);
  }
  return by_time.empty() ? nullptr : by_time.begin()->second;
}

std::vector<const Wait*> stuck_waits(const Job& job) {
  const Waits& waits = job.waits();
  std::vector<const Wait*> found;
  std::set<size_t> listed;
  std::set<const Process*> followed;
  const auto follow = [&](const Process* process) {
    if (!waits.is_waiting(*process) || !followed.insert(process).second) return;
    for (const size_t index : waits.waiting.at(process)) {
      if (listed.insert(index).second) found.push_back(&waits.all[index]);
    }
  };
  for (const Process* process : job.attempt.processes) {
    if (stuck_time(job, *process) != 0) follow(process);
  }
  for (size_t next = 0; next < found.size(); ++next) {
    for (const Party& party : found[next]->absent) follow(party.process);
  }
  return found;
}

// A depth-first search over waits. Each process leads on to its oldest wait alone: that is what holds it.
std::vector<CycleStep> find_cycle(const Job& job) {
  std::set<const Wait*> done;
  for (const Wait* start : stuck_waits(job)) {
    std::vector<CycleStep> path{{start, nullptr}};
    std::map<const Wait*, size_t> on_path{{start, 0}};
    while (!path.empty()) {
      CycleStep& step = path.back();
      step.absent = step.absent == nullptr ? step.wait->absent.data() : step.absent + 1;
      if (done.contains(step.wait) || step.absent == step.wait->absent.data() + step.wait->absent.size()) {
        done.insert(step.wait);
        on_path.erase(step.wait);
        path.pop_back();
        continue;
      }
      const Wait* next = job.waits().oldest(*step.absent->process);
      if (next == nullptr || next == step.wait) continue;
      const auto [place, added] = on_path.try_emplace(next, path.size());
      if (!added) return {path.begin() + static_cast<ptrdiff_t>(place->second), path.end()};
      path.push_back({next, nullptr});
    }
  }
  return {};
}

std::vector<int> unseen_ranks(const Attempt& attempt, const Wait& wait) {
  std::vector<int> ranks;
  for (const int place : wait.unseen) {
    const Member* member = wait.group->at(place);
    if (member == nullptr && wait.group->size != attempt.ranks_expected) return attempt.missing_ranks;
    ranks.push_back(member != nullptr ? member->rank : place);
  }
  return ranks;
}

Standstill standstill_of(const Job& job, const Process& process) {
  Standstill at{&process, main_stack(process, last_call_time(process)), thread_in_call(process), stuck_work(process)};
  if (at.stack != nullptr) at.site = job.site(process, at.stack->site);
  if (at.thread != nullptr && !at.site) at.site = job.site(process, at.thread->site);
  if (at.work == nullptr) return at;
  if (at.work->kind == LaunchKind::kExternalWait) at.site = job.site(process, at.work->site);
  if (at.work->kind == LaunchKind::kKernel) at.kernel = symbols::demangle(process.text(at.work->name));
  return at;
}

}  // namespace ncclguard::diagnosis
