// The journal of a running process, of a killed one, and a copy of either all look the same. This tells them apart.
#pragma once

#include <memory>

#include "dossier/bytes.h"
#include "dossier/process.h"

namespace ncclguard::dossier {

// A live shim refreshes Process::alive ten times a second.
inline constexpr int64_t kLongestSilence = 3 * kSecond / 2;
// That sign of life may be this old when its process is killed.
inline constexpr int64_t kOldestLifeSign = 2 * kSecond;

// When that process of this machine started, in decimal clock ticks. Empty unless it is running.
std::string start_ticks_of(uint32_t pid);

// Whether the process was started on this machine since its last boot.
bool is_local(const Process& process);

// Whether its parent still runs on this machine.
bool parent_runs_here(const Process& process);

// As load_journal, and sets `live`, `current` and `killed`. A journal without an ending stands for a kill only if it is
// the original and its writer is gone, or if somebody who saw that has marked it. It does not disturb the writer.
Process load_with_liveness(const std::shared_ptr<Bytes>& bytes, const std::string& path, size_t newest_collectives);

}  // namespace ncclguard::dossier
