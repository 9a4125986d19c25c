// Tells a running process from one that was killed: their journals look the same.
#pragma once

#include "dossier/process.h"

namespace ncclguard::dossier {

// Whether the process was started on this machine since its last boot.
bool is_local(const Process& process);

// Whether the process runs on this machine now. It neither signals the process nor locks its files.
bool is_alive(const Process& process);

}  // namespace ncclguard::dossier
