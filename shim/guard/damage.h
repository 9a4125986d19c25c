// Turning the closing kernel's account of differing samples into breaches of the job's buffers.
#pragma once

#include <vector>

#include "guard/member.h"

namespace ncclguard::guard {

// A damaged red zone is retired, so that it is reported for one operation only.
std::vector<format::Breach> breaches_in(const Answer& answer, const Member& member);

}  // namespace ncclguard::guard
