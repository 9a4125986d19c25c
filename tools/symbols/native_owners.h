// Tells the job's own native frames from those of the libraries and stubs beneath them.
#pragma once

#include <span>

#include "dossier/process.h"
#include "symbols/symbolizer.h"

namespace ncclguard::symbols {

// Sets the owner of each of a stack's frames, which come innermost first with their functions still mangled.
void assign_native_owners(const dossier::Process& process, std::span<SourceFrame> frames);

}  // namespace ncclguard::symbols
