// An exception that comes from another process, such as a DataLoader's worker, carries its traceback as text.
#pragma once

#include <vector>

#include "callsite/python_exception.h"

namespace ncclguard::health {

// Moves the frames of such a traceback from the text to the stack. Returns whether the chain had one.
bool follow_into_workers(std::vector<callsite::python::Raised>& chain);

}  // namespace ncclguard::health
