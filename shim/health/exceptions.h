// Decides which of the exceptions that the shim sees ended the process, and records them.
//
// One that the program printed or is handling is only a suspect. It is dropped if the process gives its GPUs more work.
// It becomes an incident if the process exits with an error, or hangs in its clean-up.
#pragma once

#include <vector>

#include "callsite/python_exception.h"

namespace ncclguard::health {

// Call it once, after arming.
void watch_exceptions();

// `flags` is format::kUncaught, format::kLedToExit, format::kEndedThread, or 0 for one that was printed.
void note_exception(std::vector<callsite::python::Raised> chain, uint32_t flags);

}  // namespace ncclguard::health
