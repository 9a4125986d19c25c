// Stalls: work that has stood still for NCCLGUARD_STALL. The shim records them and never kills.
#pragma once

namespace ncclguard::health {

// Call it once, after arming.
void watch_for_stalls();

}  // namespace ncclguard::health
