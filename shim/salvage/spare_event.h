// No event can be created after a sticky error, so each context keeps one. Like any event of a faulted context, it
// answers every query and wait with that error.
#pragma once

#include "progress/contexts.h"

namespace ncclguard::salvage {

void keep_spare_event(const progress::Context& context);

// Null where the context has none.
CUevent spare_event(const progress::Context* context);

bool is_spare_event(CUevent event);

}  // namespace ncclguard::salvage
