// Shows that a process lives while its journal is in memory, as the journal's own lock does otherwise. Signal-safe.
#pragma once

#include "safe/files.h"

namespace ncclguard::journal {

// Makes the lock file in the process's folder unless it is there, and holds its lock until the process ends.
void hold_life_lock(const safe::Fd& folder);

}  // namespace ncclguard::journal
