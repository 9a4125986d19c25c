// Incidents in plain text, from the journal alone. These are facts: judging them is the reader's job. Signal-safe.
#pragma once

#include "ncclguard/format/incidents.h"
#include "safe/writer.h"

namespace ncclguard::publish {

// Such as "rank 3 (node-05, pid 4121)".
void write_process_name(safe::Writer& out);

// A few whole lines, each starting with `prefix`.
void describe(safe::Writer& out, std::string_view prefix, const format::Incident& incident);

// The line that says how to get a verdict.
void write_next_step(safe::Writer& out, std::string_view prefix);

// The contents of the summary file.
void write_summary(safe::Writer& out);

}  // namespace ncclguard::publish
