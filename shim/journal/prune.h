// Keeps the dossiers of ended runs within NCCLGUARD_KEEP. Signal-safe.
#pragma once

#include <cstdint>

#include "journal/folder.h"

namespace ncclguard::journal {

// Removes this user's oldest runs under the folder's root, clean ones first and each run whole, until the rest take
// `keep_bytes` at most. A run is a job's processes whose lives overlap. It spares every run with a live process, each
// job's first failed run, and any file that the shim did not write.
void prune(const Folder& own, uint64_t keep_bytes);

}  // namespace ncclguard::journal
