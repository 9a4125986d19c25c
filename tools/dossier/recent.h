// Finds the dossiers of a command that has just run, without reading the thousands beside them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "dossier/process.h"

namespace ncclguard::dossier {

struct Recent {
  std::vector<std::string> folders;
  std::set<std::string> cut_jobs;  // the names of named jobs' folders that hold more
};

// The folders of the processes that armed at `since` or later and belong in the chosen folder, wherever they had to
// go. A few older ones come with them: the newest, in case a clock was set, and a named job's earlier attempts.
// `jobs` names the only jobs' folders to look in; if it is empty, those that have changed are looked in.
Recent recent_folders(WallTime since, std::set<std::string> jobs = {});

}  // namespace ncclguard::dossier
