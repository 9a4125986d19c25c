// What each process is doing as its records end.
#pragma once

#include "analysis/job.h"

namespace ncclguard::diagnosis {

enum class State {
  kRunning,
  kWaiting,  // for other ranks: in NCCL, Gloo, the store or MPI
  kOnHost,   // its GPU has nothing to do
  kOnGpu,    // one kernel of its own has been running all along
  kFrozen,   // stopped by a signal, a debugger or a cgroup
  kSilent,   // its record is a copy, and is not being renewed
  kEnded,
};

struct Activity {
  const Process* process = nullptr;
  int rank = dossier::kNoRank;
  State state = State::kRunning;
  Nanos idle = 0;                                     // since its GPU last finished work, as of its newest record
  Nanos age = 0;                                      // of that record, by this machine's clock; 0 once it has ended
  const Collective* call = nullptr;                   // the one that it waits in, else its newest; or null
  std::shared_ptr<const std::vector<int>> waits_for;  // ranks; never null
  bool is_awaited = false;
  bool is_overdue = false;  // it has been idle for much longer than a step takes

  // Others wait for it, and it waits for nobody.
  bool holds_up_others() const { return is_awaited && state != State::kWaiting; }
  bool is_alive() const { return state != State::kEnded && state != State::kSilent; }
};

// As the JSON spells it. For a process that has ended, it says how.
std::string_view name(const Activity& activity);

// Whether the process runs, or its record on a network folder is recent.
bool is_alive(const Process& process, WallTime now);
bool is_alive(const Attempt& attempt, WallTime now);

// In the order of the attempt's processes.
std::vector<Activity> find_activities(const Job& job, WallTime now);

enum class Condition {
  kRunning,
  kWaiting,  // some rank has waited for much longer than a step takes
  kIdle,     // no rank makes progress, and none is known to wait for another
  // A rank has waited for NCCLGUARD_STALL, no rank has made progress for as long, and the job cannot be resting.
  kHung,
  kEnded,
  kNotObserved,  // its records are old, and show no end
};
Condition condition_of(const Job& job, const std::vector<Activity>& activities);
std::string_view name(Condition condition);  // as the JSON spells it

}  // namespace ncclguard::diagnosis
