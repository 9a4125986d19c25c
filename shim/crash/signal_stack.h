// The signal stack on which a thread's own overflow can be reported. The program cannot tell that it is there.
#pragma once

#include <pthread.h>

#include <csignal>

namespace ncclguard::crash {

// Gives the calling thread one until it ends, unless it has one.
void give_signal_stack();

// Starts a thread through `create`, with a signal stack. Nobody can give it one later, so this runs before arming too.
// False if there is no such stack to be had or the thread did not start; the caller then starts it plainly.
using ThreadBody = void* (*)(void*);
bool start_with_signal_stack(decltype(&pthread_create) create, pthread_t* thread, const pthread_attr_t* attributes,
                             ThreadBody body, void* argument);

// Follows a sigaltstack call of the program's, and corrects the answer. Signal-safe.
void hide_signal_stack(stack_t* earlier);

}  // namespace ncclguard::crash
