// The order between streams: waits for events, and the default stream's implicit barrier.
#pragma once

#include <vector>

#include "diagnosis/fault/window.h"

namespace ncclguard::diagnosis::fault {

// Closes each window before work that cannot have started, and sets Window::held_from.
void apply_ordering(std::vector<Window>& windows);

}  // namespace ncclguard::diagnosis::fault
