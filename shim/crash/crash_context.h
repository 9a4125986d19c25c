// What a thread was doing when it aborted or took a fatal signal. Each part reads the job's memory, and is simply
// missing where that fails. Signal-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ncclguard/format/frames.h"

namespace ncclguard::crash {

struct Exception {
  std::string_view type;  // mangled; empty where there is none, or it cannot be read
  std::string_view text;
  bool uncaught = false;  // std::terminate is on the stack
};

class CrashContext {
 public:
  // The calling thread's stack, from a return address or from the instruction that a signal interrupted.
  enum class From { kCall, kSignal };
  CrashContext(uintptr_t address, From from);

  // Return addresses, innermost first.
  std::span<const uintptr_t> frames() const { return {frames_ + first_, count_ - first_}; }

  // The native frames, as called from the thread's Python frames.
  format::Site record_stack() const;
  Exception exception() const;

  // True too where the stack cannot be read.
  bool is_in_libc_abort() const;

 private:
  static constexpr size_t kMostFrames = 64;

  uintptr_t frames_[kMostFrames + 1]{};
  size_t first_ = 0;
  size_t count_ = 0;
};

// What the C library printed before it aborted: a failed assert, or damage to the heap or a stack.
format::Text record_libc_abort_message();

}  // namespace ncclguard::crash
