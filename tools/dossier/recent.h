// Finds the dossiers of a command that has just run, without reading the thousands beside them.
#pragma once

#include <string>
#include <vector>

#include "dossier/process.h"

namespace ncclguard::dossier {

// The folders of the processes that armed at `since` or later and belong in the chosen folder, wherever they had to
// go. A few older ones come with them: the newest, in case a clock was set, and a named job's earlier attempts.
std::vector<std::string> recent_folders(WallTime since);

}  // namespace ncclguard::dossier
