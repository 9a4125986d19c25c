// The memory controller that may kill this process, in either version of cgroups. Signal-safe.
#pragma once

#include <cstdint>

namespace ncclguard::runtime {

// Returns the tightest limit on the process's cgroup and its ancestors, or 0 for none.
uint64_t find_memory_cgroup();

// How many processes of that cgroup were killed for memory, or -1.
int32_t oom_kills();

}  // namespace ncclguard::runtime
