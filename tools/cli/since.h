// The value of --since.
#pragma once

#include <string>

#include "dossier/process.h"

namespace ncclguard::cli {

// An age such as 90m or 2d, or a date with an optional time and offset, in UTC without one. Refuses anything else.
dossier::WallTime parse_since(const std::string& text, dossier::WallTime now);

}  // namespace ncclguard::cli
