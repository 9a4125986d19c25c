// Whether Python code runs on an exception's way out, or deals with it. Only the source tells the two apart.
#pragma once

#include <span>

#include "callsite/python_exception.h"

namespace ncclguard::health {

// Whether `stack`, outermost first, passes through a `finally` block or a `with` statement's exit for that exception,
// or through an `except` block that goes on to raise or to exit.
bool is_clean_up_for(const callsite::python::Raised& raised, std::span<const callsite::python::SourcePosition> stack);

}  // namespace ncclguard::health
