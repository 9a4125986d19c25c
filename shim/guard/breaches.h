// Reporting a breach: once, however often the same line repeats it.
#pragma once

#include "ncclguard/format.h"

namespace ncclguard::guard {

void report_breach(const format::Collective& operation, uint32_t context, const format::Breach& breach);

}  // namespace ncclguard::guard
