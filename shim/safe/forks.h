// Lets the child of a fork start over, with the shim's variables as they were before its parent armed. shim/state.ld
// gathers them, so a new variable needs no code here.
#pragma once

// For a variable that something outside the shim depends on, which the child must keep.
#define NCCLGUARD_INHERITED [[gnu::section(".data.ncclguard_inherited")]]

namespace ncclguard::safe {

// Call it before any other thread can hold the loader's lock.
void find_thread_variables();

void save_variables();

// Those of the process and of the calling thread. False if none were saved.
bool restore_variables();

}  // namespace ncclguard::safe
