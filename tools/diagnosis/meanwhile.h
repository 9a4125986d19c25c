// The launches that could have written a collective's buffer.
#pragma once

#include <vector>

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

using Launches = std::vector<const format::Launch*>;

// The job's own work on other streams that nothing ordered before or after the collective, and that was submitted by
// `until`. Copies and memsets that write `address` come first, then the rest in order. Reads the history.
Launches launches_meanwhile(const dossier::Process& process, const format::Collective& collective, format::Nanos until,
                            uint64_t address);

// The job's own work that was submitted before the collective, newest first. Reads the history.
Launches launches_before(const dossier::Process& process, const format::Collective& collective);

// Whether it is a copy or memset whose destination overlaps the collective's buffer at `address`.
bool writes_buffer(const format::Launch& launch, const format::Collective& collective, uint64_t address);

// Adds the first few as candidates.
void add_launches(const Case& job, const Place& place, const Launches& launches, const std::string& reason,
                  Finding& finding);

}  // namespace ncclguard::diagnosis
