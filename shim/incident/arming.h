// Arming as the last chance itself needs it. Signal-safe, except for start_process.
#pragma once

namespace ncclguard::incident {

// Notes how the process was started, and has forks reported. Later calls do nothing.
void start_process();

// armed(), and not in a child of vfork or of a bare clone, which shares or copies the flag without being told.
bool armed_here();

// Arms a process that is aborting: without threads, and with its journal in memory until it is copied out.
bool arm_for_crash();

// Arms once, with `open` to make the journal's storage and `start` for what needs an armed shim.
bool arm_with(void (*open)(), void (*start)());

// Whether arming has been tried, in this process or in the one that it was forked from.
bool arming_decided();

// The two halves of start_process that are signal-safe.
void note_start();
void note_fork();

// A forked child that may arm does so only for a GPU, NCCL or the C API. A helper's abort is not the job's.
void note_armed_parent();

}  // namespace ncclguard::incident
