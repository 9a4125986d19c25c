// The check on the host, before the launch: each buffer lies within its allocation, and the two overlap legally.
#pragma once

#include <optional>

#include "guard/member.h"

namespace ncclguard::guard {

// Sets the member's memory, check and skip reason. Returns the breach, for the caller to report once it has a record.
std::optional<format::Breach> check_extents(Member& member, const progress::Context& context);

}  // namespace ncclguard::guard
