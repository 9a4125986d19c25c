// Where the shim puts dossiers when it is started with this process's environment.
#pragma once

#include <string>
#include <vector>

namespace ncclguard::dossier {

// NCCLGUARD_DIR or its default, and the private temporary folder if the shim would fall back on that.
std::vector<std::string> default_folders();

// Where the shim goes when that folder turns out to be full, silent or impossible to make.
std::vector<std::string> fallback_folders();

// Where live journals are kept when the dossier folder is on a network; empty if there is no such folder of this
// user's.
std::string local_folder();

}  // namespace ncclguard::dossier
