// Carries incidents out of the process: the dossier's files, the handler, the callback and the notify signal.
// A thread of its own does it, so that neither a slow disk nor a broken stack holds up the thread that noticed.
// Signal-safe except for start_publisher.
#pragma once

#include <cstdint>

#include "ncclguard/format/incidents.h"

namespace ncclguard::publish {

// A step of arming: from now on each raised incident is printed and published. `is_caught` must say whether the program
// would survive that signal.
void prepare_publisher(bool (*is_caught)(int signal));

void start_publisher();

// Has the files written and, with `notify_job`, the handler, the callback and the notify signal started. Does not wait.
void submit(const format::Incident& incident, bool notify_job);

// Waits, for a bounded time, until the dossier is complete and handlers and the callback are done.
void finish_publishing();

// For a death that is no incident: replaces the journal by a copy without the unused room.
void close_journal_within(uint64_t timeout);

// Writes every file now. False if none could be.
bool write_dossier();

}  // namespace ncclguard::publish
