// The lines that the text report prints under a device fault.
#pragma once

#include <vector>

#include "diagnosis/fault/judgement.h"
#include "diagnosis/rule.h"

namespace ncclguard::diagnosis::fault {

// `freed` is the free that explains the fault, or null.
std::vector<Evidence> evidence_for(const Case& job, const Scene& scene, const Judgement& judgement,
                                   const format::Memory* freed);

}  // namespace ncclguard::diagnosis::fault
