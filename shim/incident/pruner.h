// Prunes on a thread of its own. A walk through a large folder takes minutes on a network, and must hold up neither an
// incident's files nor an exit. Signal-safe except for start_pruner.
#pragma once

namespace ncclguard::incident {

// Begins with the local folder.
void start_pruner();

// For when the mirror's folder has been made. Later calls do nothing.
void prune_mirror();

// Gives it a moment before the process ends. Without the thread, prunes the local folder on the calling one.
void finish_pruning();

}  // namespace ncclguard::incident
