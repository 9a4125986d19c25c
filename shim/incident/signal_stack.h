// The signal stack on which a thread's own overflow can be reported. The program cannot tell that it is there.
#pragma once

#include <csignal>

namespace ncclguard::incident {

// Once, at arming.
void prepare_signal_stacks();

// Gives the calling thread one until it ends, unless it has the program's.
void give_signal_stack();

// Follows a sigaltstack call of the program's, and corrects the answer. Signal-safe.
void hide_signal_stack(stack_t* earlier);

}  // namespace ncclguard::incident
