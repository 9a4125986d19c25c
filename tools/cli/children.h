// What the children of `run --report` must not outlive or hold.
#pragma once

#include <sys/types.h>

#include <vector>

namespace ncclguard::cli {

// Forks a child that gets `signal` when this process ends.
pid_t fork_dependent(int signal);

// A pipe's reader or a lock's next owner waits for everyone who has it open. A standard stream becomes /dev/null.
void close_all_but(const std::vector<int>& kept);

}  // namespace ncclguard::cli
