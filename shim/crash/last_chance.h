// Setting up the last chance, also in a process that is already aborting. Signal-safe.
#pragma once

namespace ncclguard::crash {

// A step of arming: has incidents published, and puts the shim in front of the program's signal handlers.
void set_up_last_chance();

// Arms a process that is aborting: without threads, and with its journal in memory until it is copied out.
bool arm_for_crash();

// For an exit. Only the parent's own end tells workers that were no longer needed from a job that was cut down.
void arm_if_workers_were_dismissed(int status);

// For the child of a fork: lets go of the parent's journal and callback, and gives the program its signals back.
void disarm_after_fork();

}  // namespace ncclguard::crash
