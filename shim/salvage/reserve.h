// GPU memory that is set aside for the helper's context. A caching allocator may fill the GPU, and after a sticky error
// nothing that it holds can be freed.
#pragma once

#include "progress/contexts.h"

namespace ncclguard::salvage {

// Sets it aside on the context's GPU, unless that has been done or the GPU is nearly full. Throws a Failure if the GPU
// has no room for the helper.
void keep_reserve(const progress::Context& context);

// Works after a sticky error too. Returns whether there was one.
bool release_reserve(int device);

// For an allocation of the job's that the driver has refused. Returns whether it may succeed now.
bool yield_reserve(bool is_pooled);

}  // namespace ncclguard::salvage
