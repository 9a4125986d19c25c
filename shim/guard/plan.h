// Which checks apply to an operation, given all else that its group writes.
#pragma once

#include <span>

#include "guard/member.h"

namespace ncclguard::guard {

bool sweeps_whole_buffers(const progress::Context& context);

// The member holds a lease.
Probe plan_probe(const Member& member, std::span<const Member> group, const progress::Context& context);

// Empty for a type that has no NaN.
NanRule nan_rule(int datatype);

}  // namespace ncclguard::guard
