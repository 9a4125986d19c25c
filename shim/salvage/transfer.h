// Moves bytes from the GPU, through the helper's staging memory, into the job's.
#pragma once

#include <cstdint>

namespace ncclguard::salvage {

// Throws a Failure unless it copied them all. Calls take turns.
void transfer(char* host, uint64_t address, uint64_t bytes);

}  // namespace ncclguard::salvage
