// Keeps the dossier under NCCLGUARD_DIR where the journal lives elsewhere. That file system may stop answering, so
// nothing but the mirror's own thread touches it. Signal-safe except for start_mirror.
#pragma once

#include <cstdint>

namespace ncclguard::publish {

// Does nothing where there is no such folder.
void start_mirror();

// Asks for the summary and a copy of the journal, beside the state record.
void mirror_evidence();

// Has the state record, and whatever was asked for, written now. False if that did not happen in time.
bool flush_mirror(uint64_t timeout);

}  // namespace ncclguard::publish
