// Memory that was given back while an operation still pointed into it.
#pragma once

#include "analysis/fault/suspect.h"

namespace ncclguard::diagnosis {

// For a plain launch this is known only together with the fault's address. A free elsewhere does not count.
const format::Memory* freed_under(const FaultContext& fault, const Suspect& suspect);

// False too where the address is not known.
bool holds_fault(const FaultContext& fault, const format::Memory& memory);

// The job's newest free before the fault; null if there is none, or its memory was mapped again.
const format::Memory* newest_free(const FaultContext& fault);

}  // namespace ncclguard::diagnosis
