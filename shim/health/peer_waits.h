// Whether the main thread waits for other ranks in native code that the shim does not hook.
#pragma once

#include <string>

#include "ncclguard/format/frames.h"

namespace ncclguard::health {

// For the native stack of a blocked thread. A program may call the store, or wait for Gloo, from its own line.
bool is_in_c10d(format::Site native);

// The function of MPI's that the main thread is inside: "MPI_Barrier", or "MPI" where its name is not known, or
// nothing. `native` is the thread's stack if it is blocked, else 0. For a running thread this takes up to 0.25 s.
std::string mpi_call(format::Site native);

}  // namespace ncclguard::health
