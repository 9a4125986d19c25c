// The Python frames of a thread that is crashing.
#pragma once

#include "ncclguard/format/frames.h"

namespace ncclguard::callsite::python {

// 0 where it has none, where no interpreter has been found yet, or where the table of frames is running out.
// Signal-safe, but it may fault or spin on a broken interpreter.
format::Site site_at_crash();

}  // namespace ncclguard::callsite::python
