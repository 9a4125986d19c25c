// Native stacks as sites.
#pragma once

#include <cstdint>

#include "ncclguard/format/frames.h"

namespace ncclguard::callsite::native {

// `slot` is where the innermost wanted return address is stored on the calling thread's stack.

// The site of a stack that has been unwound before, for a table lookup per frame. 0 for any other.
format::Site known_site(const uintptr_t* slot);

// Unwinds the stack. One that known_site() fails to follow, time after time, is then taken once per `sample_key`.
format::Site unwound_site(const uintptr_t* slot, uint64_t sample_key);

// The site of another thread, which is blocked in a system call.
format::Site blocked_site(uintptr_t stack_pointer, uintptr_t instruction);

}  // namespace ncclguard::callsite::native
