// The journal's table of incidents. Signal-safe.
#pragma once

#include <algorithm>
#include <span>

#include "journal/journal.h"
#include "ncclguard/format/incidents.h"

namespace ncclguard::incident {

constexpr bool is_death(format::IncidentKind kind) {
  return kind == format::IncidentKind::kAbort || kind == format::IncidentKind::kSignal;
}

// Fills in seq, time and the thread, and returns the new record. Null for a repeat, which is counted, and where a
// flood of lesser incidents has left no room.
format::Incident* record(const format::Incident& incident);

// The oldest incident whose seq is above `seq`, or null.
format::Incident* incident_after(uint64_t seq);

uint64_t newest_incident_seq();

// Whether there is an incident that the job has not worked past, or a breach.
bool has_unrecovered_incident();

}  // namespace ncclguard::incident
