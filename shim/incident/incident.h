// Incidents, as the rest of the shim sees them.
#pragma once

#include <atomic>
#include <cstdint>

#include "ncclguard/format.h"

namespace ncclguard::incident {

// Records an incident, prints its facts, and starts the handler and the notify signal. It fills in seq, time and the
// thread, folds repeats, and never waits for the handler. A kDeviceAssert is only recorded.
void raise(const format::Incident& incident);

// The job has worked past every open incident of this kind. Cheap when there is none.
void mark_recovered(format::IncidentKind kind);

bool has_open(format::IncidentKind kind);

// True from the first kFault on.
bool sticky_error_seen();

}  // namespace ncclguard::incident
