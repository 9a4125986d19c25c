// Incidents that other threads have recorded but not yet printed. Signal-safe.
#pragma once

#include <cstdint>

namespace ncclguard::incident {

bool raise_in_progress();
void wait_for_raises(uint64_t timeout);

}  // namespace ncclguard::incident
