// Takes room back from the journals of ended processes, short of removing them. Signal-safe.
#pragma once

#include <cstdint>

#include "safe/files.h"

namespace ncclguard::journal {

// Gives back the unused blocks of those under a root, for about `duration` at most. It writes no file.
void reclaim_room(const safe::Fd& root, uint64_t duration);

// Replaces the journal in a job's folder `name` by one without unused room.
void trim_journal(const safe::Fd& job, const char* name);

// Leaves that folder what a verdict needs: the rings' newest records, and no core dump.
void shrink_dossier(const safe::Fd& job, const char* name);

}  // namespace ncclguard::journal
