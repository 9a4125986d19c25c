// Python stacks as sites: the calling thread's, and any other's.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "callsite/python_frames.h"
#include "ncclguard/format/frames.h"

namespace ncclguard::callsite::python {

// The calling thread's frames, as called from `caller` where that has any. 0 for a thread that runs no Python code.
format::Site own_site(const Runtime& runtime, format::Site caller);

format::Site intern_stack(std::span<const SourcePosition> outermost_first, format::Site caller);

struct Thread {
  uintptr_t state = 0;
  uintptr_t pthread = 0;
};

// The main interpreter's threads, as far as they could be followed.
std::vector<Thread> threads(const Runtime& runtime);

std::optional<SourcePosition> innermost_position(const Runtime& runtime, const Thread& thread);

// Of a thread that keeps running, only the outer frames that stood still while they were read. 0 where none did.
format::Site site_of(const Runtime& runtime, const Thread& thread);

}  // namespace ncclguard::callsite::python
