// Copies of the journal, made while other threads go on writing it. Signal-safe.
#pragma once

#include "safe/files.h"

namespace ncclguard::journal {

enum class Extent {
  kWhole,  // every record, without the room that is still unused
  kTail,   // what a clean exit leaves
};

// Replaces the folder's journal file. A record that changes hands meanwhile is left out, never torn.
bool save_copy(const safe::Fd& folder, Extent extent);

}  // namespace ncclguard::journal
