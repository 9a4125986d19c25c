// The steps of a journal that has no record of them, as far as its collectives show.
#pragma once

#include "dossier/process.h"
#include "dossier/sections.h"

namespace ncclguard::dossier {

// Sets the pace, the steps and the host's gaps. The collectives must have been read.
void infer_steps(const Sections& sections, Process& process);

}  // namespace ncclguard::dossier
