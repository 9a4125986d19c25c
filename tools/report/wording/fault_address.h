// The GPU's own record of a fault, in words.
#pragma once

#include "report/wording/wording.h"

namespace ncclguard::report {

// Adds the lines "address" and "code", and the JSON's `fault`.
void note_gpu_record(const Job& job, const Fault& fault, Description& out);

}  // namespace ncclguard::report
