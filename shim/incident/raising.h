// What happens to an incident between its record and its report. Signal-safe.
#pragma once

#include <cstdint>

#include "ncclguard/format/incidents.h"

namespace ncclguard::incident {

// Prints and publishes each new incident, on the thread that raises it. Set it before arming is complete.
using Reporter = void (*)(const format::Incident&);
void set_reporter(Reporter reporter);

// Whether a thread has recorded an incident, but not yet reported it.
bool raise_in_progress();
void wait_for_raises(uint64_t timeout);

}  // namespace ncclguard::incident
