// Turns the GPU's own record of a fault into evidence: the instruction's kernel, and what lay at the address.
#pragma once

#include "progress/contexts.h"

namespace ncclguard::progress {

// Does nothing where libcuda fetched no record, or that has been taken already. It makes no CUDA call.
void record_gpu_fault(const Context& context);

}  // namespace ncclguard::progress
