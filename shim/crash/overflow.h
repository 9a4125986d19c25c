// SIGSEGV always reaches the shim on a signal stack, or an overflow would go unseen. This keeps that from the program's
// handler: it runs where it would have, and not at all where the kernel would have found no room for it. Signal-safe.
#pragma once

#include "crash/actions.h"

namespace ncclguard::crash {

// The one that the shim gave this thread, if any.
inline thread_local stack_t t_signal_stack{};

// handle_signal for SIGSEGV. `wants_signal_stack` is the program's own SA_ONSTACK.
void handle_segv(Handler handler, bool wants_signal_stack, siginfo_t* info, void* context);

}  // namespace ncclguard::crash
