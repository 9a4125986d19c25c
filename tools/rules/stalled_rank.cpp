// Ranks that others are stuck waiting for, and that wait for nobody themselves.
#include "dossier/liveness.h"
#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

// Stopped by a signal, a debugger or a frozen cgroup: its journal stands still wherever it was.
bool is_frozen(const Job& job, const Process& process, const Process& stuck) {
  const int64_t silence = job.clocks.at(stuck, stuck.last_seen()) - job.clocks.at(process, process.last_seen());
  return process.live && silence > dossier::kLongestSilence + job.clocks.doubt(process, stuck) &&
         stuck_time(job, process) == 0;
}

bool may_be_cause(const Job& job, const Process& stuck, const Party& absent) {
  const Process& process = *absent.process;
  // One process may hold both the rank that waits and the rank that it waits for.
  if ((job.waits().is_waiting(process) || may_wait_unrecorded(process)) && job.attempt.processes.size() > 1)
    return false;
  if (open_incident(process, IncidentKind::kNcclError) != nullptr || fault_time(process) != 0) return false;
  const Launch* kernel = stuck_work(process);
  if (kernel != nullptr && waits_for_peers(process.text(kernel->name))) return false;
  // An error from a peer cuts the job short mid-step, when some rank is always behind. That one is no cause, unless it
  // had closed its end.
  return open_incident(stuck, IncidentKind::kNcclError) == nullptr ||
         open_incident(stuck, IncidentKind::kStall) != nullptr ||
         (absent.comm != nullptr && absent.comm->state >= format::CommunicatorState::kClosing);
}

// With nobody else left to wait for, a stall is the process's own.
bool stalled_alone(const Job& job, const Process& process) {
  return job.attempt.missing_ranks.empty() && !job.waits().is_waiting(process) && !may_wait_unrecorded(process) &&
         (open_incident(process, IncidentKind::kStall) != nullptr || stuck_work(process) != nullptr) &&
         ranges::all_of(job.attempt.processes,
                        [&](auto* it) { return it == &process || end_of(*it) == End::kFinished; });
}

}  // namespace

Stall stall_of(const Job& job, const std::vector<Party>& stalled, const Wait* wait) {
  const Process& process = *stalled.front().process;
  const Standstill at = standstill_of(job, process);
  Stall found{
      {.when = job.clocks.at(process, process.last_seen()), .kernel = at.kernel, .site = at.site, .identity = at.key()},
      stalled.front(),
      wait,
      at};
  for (const Party& party : stalled) found.where.push_back(party.place());
  return found;
}

std::vector<Stall> find_stalled_ranks(const Job& job) {
  const Process* stuck = first_stuck(job);
  if (stuck == nullptr) return {};
  std::vector<Party> stalled;
  std::map<const Process*, const Wait*> holds_up;
  const std::vector<CycleStep> cycle = find_cycle(job);
  for (const CycleStep& step : cycle) {
    if (!step.is_held()) stalled.push_back(*step.absent);
    holds_up.emplace(step.absent->process, step.wait);
  }
  if (!stalled.empty()) return {stall_of(job, stalled, holds_up[stalled.front().process])};

  for (const Process* process : job.attempt.processes) {
    if (is_frozen(job, *process, *stuck)) stalled.push_back({process, job.attempt.rank_of(*process)});
  }
  if (!stalled.empty()) {
    Stall found = stall_of(job, stalled, nullptr);
    found.frozen = true;
    found.identity = "frozen";
    return {found};
  }

  std::set<std::pair<const Process*, int>> listed;
  for (const Wait* wait : stuck_waits(job)) {
    for (const Party& party : wait->absent) {
      if (!may_be_cause(job, *stuck, party) || !listed.emplace(party.process, party.rank).second) continue;
      stalled.push_back(party);
      holds_up.emplace(party.process, wait);
    }
  }
  if (stalled.empty() && stalled_alone(job, *stuck)) stalled.push_back({stuck, job.attempt.rank_of(*stuck)});
  if (stalled.empty()) return {};
  const auto drop_unless_all = [&](auto may_be_victim) {
    if (!ranges::all_of(stalled, may_be_victim)) std::erase_if(stalled, may_be_victim);
  };
  // A kernel that does not finish may be waiting for an idle rank by ways that were not seen.
  drop_unless_all([](const Party& it) { return stuck_work(*it.process) != nullptr; });
  drop_unless_all([&, few = stalled.size() <= 2 * kMaxSuspects](const Party& it) {
    const Process& process = *it.process;
    return few && thread_in_call(process) == nullptr &&
           is_in_peer_call(process, main_stack(process, last_call_time(process)));
  });
  return {stall_of(job, stalled, holds_up[stalled.front().process])};
}

}  // namespace ncclguard::diagnosis
