// The shim sees crash signals and notices first, and the program cannot tell. The kernel holds a function of the shim's
// in place of each action that the program sets, and every question is answered with that action. Signal-safe.
#pragma once

#include <csignal>

namespace ncclguard::crash {

using Action = struct sigaction;
using Handler = void (*)(int, siginfo_t*, void*);

// The sigaction that the program would have called without the shim.
int real_sigaction(int signal, const Action* wanted, Action* earlier);

// From now on in this process, and no longer in the child of a fork.
void intercept_signals();
void stop_intercepting();

// Puts the shim's function in place of the signal's present action, or the program's action back.
void intercept(int signal);
void restore_program_action(int signal);

// An action that the kernel held, as the program had set it.
Action as_set_by_program(int signal, const Action& action);

// Whether the signal would end the process, whether or not the shim sees it first.
bool has_default_action(int signal);

// What the kernel holds for the signal.
enum class InstalledHandler { kNoHandler, kShimForDefault, kShimForHandler, kOtherHandler };
InstalledHandler installed_handler(int signal);

// For the moment before a death. The default action needs no room on a stack.
void set_kernel_default(int signal);

}  // namespace ncclguard::crash
