// Runs a step in a child process that shares the job's memory, and that the job never hears of. Signal-safe.
#pragma once

#include <cstdint>
#include <span>

namespace ncclguard::runtime {

// Returns the child's wait status once it has ended, or -1 with errno set. It starts with every signal blocked.
int run_in_child(int (*step)(void*), void* argument, std::span<char> stack);

// For such a step: has the kernel kill the child at the time-out, which also ends a wait for a file server.
void set_child_timeout(uint64_t timeout);

}  // namespace ncclguard::runtime
