// Notes when the program's own handler takes a SIGTERM, so that the exit that follows is not taken for a failure.
// Signal-safe.
#pragma once

#include <csignal>

namespace ncclguard::incident {

// What to install for SIGTERM in place of `handler`, of either signature: a function that notes the time and calls it.
// In an inert process, and for SIG_DFL and SIG_IGN, it is `handler` itself.
sighandler_t with_termination_noted(sighandler_t handler);

// The reverse, so that the program gets back the handler that it installed.
sighandler_t as_installed(sighandler_t handler);

// For a handler that was installed before arming.
void note_terminations();

}  // namespace ncclguard::incident
