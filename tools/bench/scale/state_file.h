// What a rank leaves on a network folder while it runs.
#pragma once

#include <string>

#include "dossier/process.h"

namespace ncclguard::bench {

// The process's state record, with about the rows and the size that the shim gives it.
std::string state_file_of(const dossier::Process& process);

}  // namespace ncclguard::bench
