// Copies of the journal, made while other threads go on writing it. Signal-safe.
#pragma once

#include "safe/files.h"

namespace ncclguard::journal {

enum class Extent {
  kWhole,  // every record, without the room that is still unused
  kTail,   // what a clean exit leaves
};

// Replaces the folder's journal file. A record that changes hands meanwhile is left out, never torn. To stay within
// `most_bytes` it leaves out the rings' oldest records and then the graphs, but never what a clean exit leaves.
bool save_copy(const safe::Fd& folder, Extent extent, uint64_t most_bytes = UINT64_MAX);

// The size of such a copy, if nothing is left out for room.
uint64_t copy_bytes(Extent extent);

}  // namespace ncclguard::journal
