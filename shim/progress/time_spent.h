// Running totals of where the process's time goes, which the poller samples. format::Step says what each means.
#pragma once

#include <map>
#include <utility>

#include "ncclguard/format.h"

namespace ncclguard::progress {

struct TimeSpent {
  format::Nanos waited = 0;
  format::Nanos idle = 0;
  format::Nanos blocked = 0;  // a thread of the job's was held up inside CUDA or NCCL
  uint64_t unmeasured = 0;    // counts the collectives whose wait is not known
};

// For a collective that is seen to have finished, and lasted that long. Any thread may call these three.
// The time before the GPU last ran a kernel of the job's is not counted: the collective was hidden behind that work.
void count_wait(format::Nanos duration);
void count_wait_in_graph(format::Nanos duration);  // all of it, since the graph itself is the job's work
void count_unmeasured_wait();

// The rest is the poller's own.

// After each poll. `ran_own_work` says that it found a kernel or graph of the job's finished.
void sample_time(bool has_pending_work, bool ran_own_work);
TimeSpent time_spent();

// How long the GPU was idle between the launches of two sites, since the last call.
using IdleSpells = std::map<std::pair<format::Site, format::Site>, format::Nanos>;
IdleSpells take_idle_spells();

}  // namespace ncclguard::progress
