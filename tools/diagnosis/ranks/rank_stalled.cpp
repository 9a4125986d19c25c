// Ranks that others are stuck waiting for, and that wait for nobody themselves.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "diagnosis/fate.h"
#include "diagnosis/ranks/absence.h"
#include "diagnosis/ranks/departures.h"
#include "diagnosis/stuck.h"
#include "dossier/liveness.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

// Each costs the reading of a whole journal.
constexpr size_t kMostStacksCompared = 64;

// Stopped by a signal, a debugger or a frozen cgroup: its journal stands still wherever it was.
bool is_frozen(const Case& job, const Process& process, const Alarm& alarm) {
  const int64_t silence =
      job.clocks().at(*alarm.process, alarm.process->last_seen()) - job.clocks().at(process, process.last_seen());
  return process.live && silence > dossier::kLongestSilence + job.clocks().doubt(process, *alarm.process) &&
         stuck_time(process, job.waits()) == 0;
}

bool add_frozen(const Case& job, const Alarm& alarm, Findings& findings) {
  std::vector<Party> frozen;
  for (const Process* process : job.attempt.processes) {
    if (is_frozen(job, *process, alarm)) frozen.push_back({process, job.attempt.rank_of(*process)});
  }
  if (frozen.empty()) return false;
  Finding& finding = findings.emplace_back(stalled_finding(job, frozen, nullptr));
  finding.summary = "the whole process stands still, as after SIGSTOP or under a debugger";
  finding.identity = "frozen";
  finding.next = "look at its state with ps; SIGCONT lets a stopped process go on";
  return true;
}

bool waits_in_its_kernel(const Process& process) {
  const format::Launch* kernel = stuck_work(process);
  return kernel != nullptr && waits_for_peers(process.text(kernel->name));
}

// An error from a peer cuts the job short mid-step, when some rank is always behind. That one is no cause, unless it
// had closed its end.
bool only_behind(const Alarm& alarm, const Party& absent) {
  const bool by_error = open_incident(*alarm.process, format::IncidentKind::kNcclError) != nullptr &&
                        open_incident(*alarm.process, format::IncidentKind::kStall) == nullptr;
  return by_error && (absent.end == nullptr || absent.end->state < format::CommunicatorState::kClosing);
}

// With nobody else left to wait for, a stall is the process's own.
void add_lone_stall(const Case& job, const Alarm& alarm, Findings& findings) {
  const Process& process = *alarm.process;
  const bool alone = job.attempt.missing_ranks.empty() &&
                     std::all_of(job.attempt.processes.begin(), job.attempt.processes.end(), [&](const Process* other) {
                       return other == &process || fate(*other) == Fate::kFinished;
                     });
  const bool stalled =
      open_incident(process, format::IncidentKind::kStall) != nullptr || stuck_work(process) != nullptr;
  if (!alone || job.waits().is_waiting(process) || !stalled) return;
  findings.push_back(stalled_finding(job, {{&process, job.attempt.rank_of(process)}}, nullptr));
}

}  // namespace

void find_stalled_ranks(const Case& job, Findings& findings) {
  const std::optional<Alarm> alarm = first_alarm(job);
  // Once a rank has ended, the others stop wherever they happen to be.
  if (!alarm || has_explanation(findings) || !first_departures(job, findings).together.empty()) return;
  if (add_frozen(job, *alarm, findings)) return;
  const Waits& waits = job.waits();
  std::vector<std::pair<Party, const Wait*>> roots;
  std::set<std::pair<const Process*, int>> listed;
  for (const size_t index : stuck_waits(job)) {
    const Wait& wait = waits.all[index];
    for (const Party& party : wait.absent) {
      const Process& process = *party.process;
      // One process may hold both the rank that waits and the rank that it waits for.
      const bool waits_too = waits.is_waiting(process) && job.attempt.processes.size() > 1;
      const format::Incident* error = open_incident(process, format::IncidentKind::kNcclError);
      if (waits_too || error != nullptr || fault_time(process) != 0 || waits_in_its_kernel(process)) continue;
      if (!only_behind(*alarm, party) && listed.emplace(&process, party.rank).second) roots.emplace_back(party, &wait);
    }
  }
  if (roots.empty()) return add_lone_stall(job, *alarm, findings);
  // A kernel that does not finish may be waiting for an idle rank by ways that were not seen.
  const auto in_kernel = [](const auto& root) { return stuck_work(*root.first.process) != nullptr; };
  if (!std::all_of(roots.begin(), roots.end(), in_kernel)) std::erase_if(roots, in_kernel);
  const auto held_up = [](const auto& root) { return waits_outside_nccl(*root.first.process); };
  if (roots.size() <= kMostStacksCompared && !std::all_of(roots.begin(), roots.end(), held_up))
    std::erase_if(roots, held_up);
  std::vector<Party> stalled;
  stalled.reserve(roots.size());
  for (const auto& [party, wait] : roots) stalled.push_back(party);
  findings.push_back(stalled_finding(job, stalled, roots.front().second));
}

}  // namespace ncclguard::diagnosis
