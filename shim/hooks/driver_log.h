// From CUDA 12.9 on, the driver tells a callback of every call that fails, hooked or not, and why.
#pragma once

namespace ncclguard::hooks {

// Call it once, when the driver has been found.
void listen_to_driver();

}  // namespace ncclguard::hooks
