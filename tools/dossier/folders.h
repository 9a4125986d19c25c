// Where the shim puts dossiers when it is started with this process's environment.
#pragma once

#include <string>
#include <vector>

namespace ncclguard::dossier {

// NCCLGUARD_DIR or its default; empty if there is neither.
std::string chosen_folder();

// That, and the private temporary folder if the shim would have to fall back on it.
std::vector<std::string> default_folders();

// Those of this user's that exist, of the folders where the shim goes when it cannot keep a journal in the chosen one.
// Every job on the node shares them, whatever its own chosen folder.
std::vector<std::string> fallback_folders();

// Where live journals are kept when the dossier folder is on a network; empty if there is no such folder of this
// user's.
std::string local_folder();

// Without those that begin with a dot.
std::vector<std::string> names_in(const std::string& folder);

// The chosen folder of the process that wrote this one in a fallback folder; empty if it does not say.
std::string origin_of(const std::string& process_folder);

// Whether two paths name one folder, which need not exist.
bool is_same_folder(const std::string& one, const std::string& other);

// False if the folder's file system is silent for as long as the shim waits for it.
bool answers(const std::string& folder);

// `paths`, or the chosen folder if there are none, and the folders of the processes that belong there and had to fall
// back. A path is left out if only those are to be had.
std::vector<std::string> with_fallbacks(std::vector<std::string> paths);

}  // namespace ncclguard::dossier
