// What an incident puts on stderr. Signal-safe.
#pragma once

#include <string_view>

#include "ncclguard/format/incidents.h"

namespace ncclguard::publish {

// Prints the incident's facts, the command to read them and the state record.
void announce(const format::Incident& incident);

// Prints the state record again if evidence has come since, such as an assert's text, an Xid or a recovery.
void announce_late_evidence();

// One line that names this process.
void print_line(std::string_view words);

}  // namespace ncclguard::publish
