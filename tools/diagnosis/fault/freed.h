// Memory that was given back while an operation still pointed into it.
#pragma once

#include <string>

#include "diagnosis/fault/suspect.h"
#include "diagnosis/rule.h"

namespace ncclguard::diagnosis::fault {

// Known for graph nodes, collectives and transfers. The arguments of a plain launch are not recorded.
const format::Memory* freed_under(const Scene& scene, const Suspect& suspect);

// The job's newest free before the fault, or null.
const format::Memory* newest_free(const Scene& scene);

// "2 MiB at 0x7f2a00000000, unmapped 3 ms before the error at train.py:40"
std::string free_phrase(const Case& job, const Scene& scene, const format::Memory& freed);

}  // namespace ncclguard::diagnosis::fault
