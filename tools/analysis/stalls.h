// Which waits have gone on too long, and where they lead.
#pragma once

#include "analysis/job.h"
#include "analysis/stuck.h"

namespace ncclguard::diagnosis {

// When the process recorded a stall, gave up on its peers or had waited too long for them, and did not recover; else 0.
Nanos stuck_time(const Job& job, const Process& process);

// The first process to get stuck, or null.
const Process* first_stuck(const Job& job);

// The waits in which some rank is stuck, and all that those lead to.
std::vector<const Wait*> stuck_waits(const Job& job);

// `wait` is held up by `absent`, which waits in the next step's.
struct CycleStep {
  const Wait* wait;
  const Party* absent;

  // Whether its own wait keeps `absent` from this one. If not, it has only posted work ahead and is busy elsewhere.
  bool is_held() const { return absent->reach != Reach::kNotCalled || thread_in_call(*absent->process) != nullptr; }
};
std::vector<CycleStep> find_cycle(const Job& job);  // or empty

// Global ranks where they can be told: a place in the widest communicator is one.
std::vector<int> unseen_ranks(const Attempt& attempt, const Wait& wait);

// Where a process stands that makes no progress. Each part is null where there is none.
struct Standstill {
  const Process* process;
  const format::ThreadStack* stack;  // its main thread's, since its newest collective
  const format::Thread* thread;      // inside a CUDA or NCCL call
  const Launch* work;                // see stuck_work()
  std::optional<SourceSite> site;
  std::string kernel;

  std::string key() const { return site_key(site) + kernel; }
};
Standstill standstill_of(const Job& job, const Process& process);

}  // namespace ncclguard::diagnosis
