// Arming in a healthy process, which starts every part below this one.
#pragma once

#include "runtime/arming.h"

namespace ncclguard::startup {

// Notes how the process was started, and has forks reported. Later calls do nothing.
void start_process();

inline thread_local bool t_seen = false;
[[gnu::cold]] bool arm_thread();

// Reads the settings, opens the journal and installs the signal handlers, once. Returns armed(): false under
// NCCLGUARD_DISABLE, and in the forked child of a process that has used a GPU. A thread's first call also gives it a
// signal stack, so that an overflow of its own can be reported; later calls are cheap.
inline bool arm() { return t_seen ? runtime::armed() : arm_thread(); }

// From now on CUDA refuses to work in a forked child, so the shim stays inert there.
void note_gpu_use();

}  // namespace ncclguard::startup
