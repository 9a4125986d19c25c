// Loads a journal without trusting a byte of it.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <string>

#include "dossier/bytes.h"
#include "dossier/process.h"

namespace ncclguard::dossier {

// Reads the small tables and at most `newest_collectives` now, and the rest when history() is first called.
// Throws Unreadable unless the header and the process record are whole; lesser harm is noted in Process::damage.
Process load_journal(const std::shared_ptr<Bytes>& bytes, std::string path,
                     size_t newest_collectives = std::numeric_limits<size_t>::max());

}  // namespace ncclguard::dossier
