// Tells a running process from one that was killed: their journals look the same.
#pragma once

#include "dossier/process.h"

namespace ncclguard::dossier {

// A live shim refreshes Process::alive ten times a second.
inline constexpr int64_t kLongestSilence = 3 * kSecond / 2;
// That sign of life may be this old when its process is killed.
inline constexpr int64_t kOldestLifeSign = 2 * kSecond;

// Whether the process was started on this machine since its last boot.
bool is_local(const Process& process);

// Whether the process runs on this machine now. It does not disturb the process.
bool is_alive(const Process& process);

// Whether the process kept its journal in memory on this machine, and has died since it wrote this copy.
bool died_after_copy(const Process& process);

}  // namespace ncclguard::dossier
