// Where the calling thread stands in the job's own code.
#pragma once

#include <cstdint>

#include "ncclguard/format/frames.h"

namespace ncclguard::callsite {

// The thread's Python frames, else the pending backward() call for an autograd thread, else a native stack. A native
// stack that is costly to follow is reused per `sample_key` and thread, and is then marked as sampled; a key of 0
// takes it every time. Called for every launch: it never takes the GIL, and keeps errno. Needs an armed shim.
format::Site here(uint64_t sample_key);

}  // namespace ncclguard::callsite
