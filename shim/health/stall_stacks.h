// Snapshots of where the threads stand, in the journal.
#pragma once

#include "callsite/other_threads.h"

namespace ncclguard::health {

// For the housekeeping thread alone. The process has called no collective since `quiet_since`.
void record_stacks(callsite::Threads which, format::Nanos quiet_since);
// The main thread's, when a signal ends the process.
void record_last_stack(format::Nanos quiet_since);

}  // namespace ncclguard::health
