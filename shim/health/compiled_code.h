// Leads from the code that Inductor generated back to the model's own lines, which only the running process knows.
#pragma once

#include <vector>

#include "callsite/python_exception.h"

namespace ncclguard::health {

// Gives each recorded frame that launches a compiled kernel the model's line as a frame inside it. The stacks of
// `chain` are recorded first. It needs the GIL, and returns false with Python's error set.
bool map_compiled_code(const std::vector<callsite::python::Raised>& chain);

}  // namespace ncclguard::health
