// Walks a Python thread's frames and reads their source positions, out of the interpreter's own structures.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "callsite/frame_table.h"
#include "callsite/python_runtime.h"
#include "safe/system.h"

namespace ncclguard::callsite::python {

// The calling thread's frames, and the code objects that they keep alive, cannot change while it is in the shim.
struct OwnMemory {
  static constexpr bool kMayTear = false;
  static bool read(void* to, uintptr_t from, size_t bytes) {
    std::memcpy(to, reinterpret_cast<const void*>(from), bytes);
    return true;
  }
};

// Another thread's may change or be unmapped at any moment.
struct ForeignMemory {
  static constexpr bool kMayTear = true;
  static bool read(void* to, uintptr_t from, size_t bytes) {
    return safe::read_memory(to, reinterpret_cast<const void*>(from), bytes);
  }
};

template <class Memory, class T>
bool read(T& value, uintptr_t from) {
  return Memory::read(&value, from, sizeof(T));
}

struct RawFrame {
  uintptr_t code = 0;
  uintptr_t instruction = 0;  // see FrameLayout
  uint32_t version = 0;       // tells apart the code objects that have had this address; 0 where nothing does
  uint32_t copy = 0;          // see FrameLayout; 0 is the code object's own bytecode
};

// From 3.13 on, a frame of the interpreter's own lies under a specialised call of __init__. Its code has no version,
// which would keep the whole stack out of the cache. That code never starts, so it is in no site and any number serves.
template <class Memory>
[[gnu::cold, gnu::noinline]] uint32_t stand_in_version(const Layout& layout, uintptr_t code) {
  int32_t first_traceable = 0;
  int64_t instructions = 0;
  const bool never_starts = read<Memory>(first_traceable, code + layout.code.first_traceable) &&
                            read<Memory>(instructions, code + layout.object.length) && first_traceable >= instructions;
  return never_starts ? 1 : 0;
}

// Each read of foreign memory is a system call, so such a frame is copied in one piece.
template <class Memory>
class FrameFields {
 public:
  bool read(const FrameLayout& layout, uintptr_t frame) {
    start_ = Memory::kMayTear ? reinterpret_cast<uintptr_t>(copy_.data()) : frame;
    return !Memory::kMayTear || Memory::read(copy_.data(), frame, layout.bytes());
  }
  template <class T>
  [[nodiscard]] T at(uint16_t offset) const {
    return peek<T>(start_ + offset);
  }

 private:
  uintptr_t start_ = 0;
  std::array<char, Memory::kMayTear ? kLongestFrame : 0> copy_{};
};

// From 3.11 on, a frame's callers mostly lie right below it.
inline void prefetch_callers(uintptr_t frame) {
  __builtin_prefetch(reinterpret_cast<const void*>(frame - 512));
  __builtin_prefetch(reinterpret_cast<const void*>(frame - 576));
}

enum class Walk { kWhole, kCut, kBroken };

// Calls `visit` for each frame of the thread that runs Python code, innermost first, `limit` times at most.
template <class Memory, class Visit>
Walk walk(const Layout& layout, uintptr_t thread, size_t limit, Visit visit) {
  uintptr_t frame = 0;
  if (!read<Memory>(frame, thread + layout.thread.frame)) return Walk::kBroken;
  if (layout.thread.cframe_frame != kAbsent && !read<Memory>(frame, frame + layout.thread.cframe_frame)) {
    return Walk::kBroken;
  }
  const bool counts_instructions = layout.line_format != LineFormat::kLocations;
  // At most every other frame marks an entry, and from 3.15 on one more marks the stack's base. More steps than this
  // mean that a torn read made a cycle.
  for (size_t steps = 2 * limit + 2; frame != 0; --steps) {
    if (Memory::kMayTear && steps == 0) return Walk::kBroken;
    if (!Memory::kMayTear) prefetch_callers(frame);
    FrameFields<Memory> fields;
    if (!fields.read(layout.frame, frame)) return Walk::kBroken;
    if (layout.frame.owner == kAbsent || fields.template at<uint8_t>(layout.frame.owner) < kFirstEntryOwner) {
      if (limit-- == 0) return Walk::kCut;
      RawFrame raw{fields.template at<uintptr_t>(layout.frame.code),
                   fields.template at<uintptr_t>(layout.frame.instruction)};
      if (layout.frame.copy != kAbsent) raw.copy = fields.template at<uint32_t>(layout.frame.copy);
      if (layout.minor >= kFirstWithReferenceFlags) raw.code &= ~kReferenceFlags;
      if (counts_instructions) raw.instruction = static_cast<uint32_t>(raw.instruction);
      if (layout.code.version == kAbsent) {
        raw.version = codes_freed_at(raw.code).load(std::memory_order_acquire) + 1;
      } else if (!read<Memory>(raw.version, raw.code + layout.code.version)) {
        return Walk::kBroken;
      } else if (raw.version == 0) [[unlikely]] {
        raw.version = stand_in_version<Memory>(layout, raw.code);
      }
      visit(raw);
    }
    frame = fields.template at<uintptr_t>(layout.frame.previous);
  }
  return Walk::kWhole;
}

struct SourcePosition {
  std::string file;  // UTF-8, or the file system's own bytes
  std::string function;
  uint32_t line = 0;
  bool started = true;  // Python's own tracebacks leave out a frame that has not

  bool operator==(const SourcePosition&) const = default;
};

// Nothing where the frame does not lead to a sound code object.
template <class Memory>
std::optional<SourcePosition> position_of(const Runtime& runtime, const RawFrame& frame);

// The first `longest` characters of a str, in UTF-8.
std::string text_of(const Layout& layout, uintptr_t string, uint64_t longest);

}  // namespace ncclguard::callsite::python
