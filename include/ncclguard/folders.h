// Names by which the reader finds what the shim wrote.
#pragma once

#include <string_view>

namespace ncclguard::folders {

inline constexpr std::string_view kUnlabelledJob = "local";

// In TMPDIR or /tmp, followed by the user's id. Where somebody else has taken that name, a dash and more follow.
inline constexpr std::string_view kTemporaryPrefix = "ncclguard-";

// In a process's folder that is not under NCCLGUARD_DIR. It holds the path of NCCLGUARD_DIR.
inline constexpr const char* kOriginFile = ".origin";

// In the folder of a process whose journal is in memory. That process holds a shared lock on it while it lives.
inline constexpr const char* kLockFile = ".lock";

}  // namespace ncclguard::folders
