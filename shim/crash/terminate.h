// Ending the process at once. Signal-safe.
#pragma once

namespace ncclguard::crash {

// Ends the process by the signal's default action.
[[noreturn]] void die_by(int signal);

// Ends it without anything of the shim's or the job's running.
[[noreturn]] void exit_at_once(int status);
inline thread_local bool t_exits_at_once = false;  // tells the hook on syscall() so

}  // namespace ncclguard::crash
