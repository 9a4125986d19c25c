// The salvage calls of the C API. Nothing here throws.
#pragma once

#include <cstddef>

namespace ncclguard::salvage {

// Each returns 0, or -1 with errno set and a cause for last_error().
int try_to_enable();
int try_to_copy(void* host, const void* device, size_t bytes, bool insist);

// Each text stays valid until this thread's next salvage call.
const char* last_error();
const char* state();  // null if the shim is disabled or the heap has run out

}  // namespace ncclguard::salvage
