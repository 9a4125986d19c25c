// Finds how far into its bytecode a frame has come. Signal-safe.
#pragma once

#include <optional>

#include "callsite/python_frames.h"
#include "callsite/python_lines.h"

namespace ncclguard::callsite::python {

// The start of the bytecode that the frame runs, or 0 where that could not be read.
//
// From 3.14 on, each thread of a free-threaded build runs its own copy. Any thread may replace the code object's array
// of copies with a longer one. The interpreter frees the old array without waiting for threads that are outside it, as
// a launching thread is. So the array is foreign memory even for the caller's own frames, and an entry counts only if
// the array was still in use after the entry was read.
template <class Memory>
uintptr_t bytecode_of(const Layout& layout, const RawFrame& frame) {
  constexpr int kAttempts = 8;  // each replacement at least doubles the length
  if (frame.copy == 0) return frame.code + layout.code.size;
  const uintptr_t field = frame.code + layout.code.copies;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    uintptr_t before = 0;
    uintptr_t after = 0;
    uintptr_t bytecode = 0;
    if (!read<Memory>(before, field)) break;
    const bool found = read<ForeignMemory>(bytecode, before + kFirstCopy + frame.copy * sizeof(uintptr_t));
    if (!read<Memory>(after, field)) break;
    if (after == before) return found ? bytecode : 0;
  }
  return 0;
}

// In bytes. Nothing where the instruction is outside the bytecode, as when a running thread's frame was read halfway
// through a call or through a move to another copy.
template <class Memory>
std::optional<int64_t> instruction_offset(const Layout& layout, const RawFrame& frame) {
  const int64_t counted = static_cast<int32_t>(frame.instruction);
  if (layout.line_format == LineFormat::kSteps) return counted;
  if (layout.line_format == LineFormat::kRanges) return counted * kInstructionBytes;

  const uintptr_t bytecode = bytecode_of<Memory>(layout, frame);
  int64_t instructions = 0;
  if (bytecode == 0 || !read<Memory>(instructions, frame.code + layout.object.length)) return std::nullopt;
  const auto offset = static_cast<int64_t>(frame.instruction - bytecode);
  // In 3.11 and 3.12, a new frame points just before its first instruction.
  if (offset < -kInstructionBytes || offset / kInstructionBytes >= instructions) return std::nullopt;
  return offset;
}

}  // namespace ncclguard::callsite::python
