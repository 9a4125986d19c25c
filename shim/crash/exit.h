// The ends of a process that are no crash: an exit, an exec, or a signal from outside. Signal-safe.
#pragma once

namespace ncclguard::crash {

// An exit has begun, or has run the program's own handlers. The first returns whether this call began it, the second
// the status to exit with.
bool begin_exit(int status);
int finish_exit(int status);

// Around an exec, which returns only if it fails.
void begin_exec();
void undo_exec();

// Ends a process that is exiting now, with the status of that exit, once its dossier is complete.
[[noreturn]] void force_exit();

// For a signal that ends the process from outside, which is no incident. False if this thread is dying already.
bool handle_termination(int signal);

// An abort is no crash if the program goes on and exits with 0, or lives for long after it. The first is for an exit
// from within its SIGABRT handler, which is not going on. Call the second now and then.
void note_abort_was_fatal();
void expire_survived_abort();

}  // namespace ncclguard::crash
