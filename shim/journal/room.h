// How much of a disk the shim may take. Signal-safe.
#pragma once

#include <cstdint>

#include "safe/files.h"

namespace ncclguard::journal {

// The bytes that this user can still write to the folder's file system. Very many where that does not say.
uint64_t free_room(const safe::Fd& folder);

// Whether the disk is left with several times as much once `bytes` more are written.
bool can_spare(const safe::Fd& folder, uint64_t bytes);

// The same for bytes that have just been written.
bool could_spare(const safe::Fd& folder, uint64_t bytes);

// The size that a copy of the journal may have in a process's folder.
uint64_t room_for_copy(const safe::Fd& folder);

}  // namespace ncclguard::journal
