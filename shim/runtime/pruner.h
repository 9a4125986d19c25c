// Prunes on threads of its own. A walk through a large folder takes minutes on a network, and must hold up neither an
// incident's files nor an exit. Signal-safe except for start_pruner.
#pragma once

namespace ncclguard::runtime {

// Begins with the local folder.
void start_pruner();

// For when the mirror's folder has answered. `full` says that it refused a file for lack of room, which is the only
// sign of some quotas.
void prune_mirror(bool full);

// Prunes again, now that this process's dossier has its final size, and waits a moment for that. Without the threads,
// prunes the local folder on the calling one. It does not wait for a network that has gone silent.
void finish_pruning(bool mirror_written, bool clean_exit);

}  // namespace ncclguard::runtime
