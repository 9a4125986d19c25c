// Signals from outside, which may announce a preemption or only ask for a checkpoint. Signal-safe.
#pragma once

#include <csignal>

namespace ncclguard::crash {

// The program is about to handle that signal. `info` may be null.
void record_external_signal(int signal, const siginfo_t* info);

// Records who sent a signal, if that was not this process.
void note_sender(const siginfo_t* info);

// For the process's end. Its work since the notice tells whether it wound up or ran on.
void record_rounds_after_signal();

}  // namespace ncclguard::crash
