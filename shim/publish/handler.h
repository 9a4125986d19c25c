// The NCCLGUARD_HANDLER program. Signal-safe.
//
// It is not the job's child, so the job gets no SIGCHLD and its wait() finds nothing new.
#pragma once

#include "incident/event.h"

namespace ncclguard::publish {

// Copies the environment for the handler, since the job may be changing its own at the moment of an incident.
void prepare_handler();

// Kills handlers that are out of time, and starts one for each event. An event whose handler still runs waits for it.
// For one thread at a time.
void update_handlers(incident::Events fresh);

bool handlers_busy();
void kill_handlers();

}  // namespace ncclguard::publish
