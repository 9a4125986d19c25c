// Reads Python exceptions out of the interpreter's own structures. Nothing here runs Python code, or keeps an object
// alive. OwnMemory is for a thread that holds the GIL.
#pragma once

#include <string>
#include <vector>

#include "callsite/python_frames.h"

namespace ncclguard::callsite::python {

// The exception that the thread's innermost `except` or `finally` block is handling, or 0.
template <class Memory>
uintptr_t handled_exception(const Runtime& runtime, uintptr_t thread);

// The outermost entry of its traceback, and where that is. Both need the GIL.
uintptr_t traceback_of(const Runtime& runtime, uintptr_t exception);
std::optional<SourcePosition> catcher_of(const Runtime& runtime, uintptr_t exception);

struct Raised {
  uintptr_t address = 0;
  std::string type;
  std::string message;                // its arguments that are text; empty for a type with a `__str__` of its own
  std::vector<SourcePosition> stack;  // from the frame that caught it to the one that raised it
  bool only_context = false;  // the previous one in the chain was merely raised while this one was being handled
};

// The exception, then its cause, and so on. A group's cause is its first member. Empty for a request to end, such as
// SystemExit or KeyboardInterrupt.
template <class Memory>
std::vector<Raised> read_chain(const Runtime& runtime, uintptr_t exception);

inline constexpr uint64_t kLongestMessage = 64 << 10;

}  // namespace ncclguard::callsite::python
