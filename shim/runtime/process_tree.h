// Who started this process, and which of its own workers it has stopped. Signal-safe.
#pragma once

#include <sys/types.h>

#include "options/environment.h"
#include "safe/system.h"

namespace ncclguard::runtime {

inline constexpr uint64_t kMaxShutdownTime = 600 * safe::kSecond;  // after a request to end

// Fills in the lists of the journal's Process record.
void record_process_tree();

// Whether torchrun meant that variable for this process, and not for a rank that this process works for.
bool is_meant_for_this_rank(const options::Entry& entry);

// The rest is for any process, armed or not: a pool's parent may never use a GPU.

// A handler of the program's is about to run for that signal. After a request to end, the program's own
// signals only pass the request on.
void note_termination_request(int signal);

// The program is about to send that signal. A negative `target` is a process group, as for kill().
void note_signal_to(pid_t target, int signal);

// Whether the program has stopped a watched worker of its own.
bool has_dismissed_workers();

}  // namespace ncclguard::runtime
