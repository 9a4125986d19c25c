// Snapshots of where the threads stand, in the journal.
#pragma once

#include "callsite/other_threads.h"

namespace ncclguard::health {

// For the housekeeping thread alone.
void record_stacks(callsite::Threads which);

}  // namespace ncclguard::health
