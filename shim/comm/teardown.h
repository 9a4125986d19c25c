// Ending a communicator after a sticky error, when ncclCommDestroy would wait for ever for kernels that cannot finish.
#pragma once

#include "comm/communicators.h"

namespace ncclguard::comm {

enum class AbortOutcome { kDone, kTimedOut, kNotStarted };

// Runs ncclCommAbort on a thread of its own, since it too can hang, while a captured graph holds the communicator.
// A call that times out is left behind, and the communicator leaked.
AbortOutcome abort_in_bounded_time(const loader::NcclLibrary& library, ncclComm_t handle);

}  // namespace ncclguard::comm
