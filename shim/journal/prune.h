// Keeps the dossiers of ended runs within NCCLGUARD_KEEP. Signal-safe.
#pragma once

#include "journal/folder.h"
#include "journal/pace.h"

namespace ncclguard::journal {

// Trims the ended journals under the folder's root. Then removes this user's runs, each whole and the least useful
// first, until the rest are within the limit. Fresh failures are shrunk before any of them goes. It spares live runs,
// this process's run, the newest failure for a day, and any file that the shim did not write. Returns whether the root
// is a large one.
bool prune(const Folder& own, Limit limit, const Pace& pace);

}  // namespace ncclguard::journal
