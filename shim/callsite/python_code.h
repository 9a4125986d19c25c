// Finds where a frame's code object keeps its names and its line table. Signal-safe.
#pragma once

#include <algorithm>
#include <climits>
#include <optional>

#include "callsite/python_frames.h"
#include "callsite/python_instruction.h"
#include "callsite/python_lines.h"

namespace ncclguard::callsite::python {

struct Characters {
  uintptr_t data = 0;
  size_t count = 0;
  size_t width = 0;  // in bytes
};

struct Code {
  Characters file;
  Characters function;
  uintptr_t line_table = 0;
  size_t line_table_bytes = 0;
  int32_t first_line = 0;
  int64_t offset = 0;  // of the frame's instruction, in bytes
  bool started = true;
};

// `units` is the string's own data, or a copy of it.
template <class Put>
void as_utf8(const Characters& string, const char* units, Put put) {
  for (size_t at = 0; at < string.count; ++at) {
    uint32_t character = 0;
    std::memcpy(&character, units + at * string.width, string.width);
    // Python holds each byte of a file name that is not valid UTF-8 as one of these surrogates.
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
      put(static_cast<char>(character));
      continue;
    }
    const unsigned following = character < 0x800 ? 1 : character < 0x1'0000 ? 2 : 3;
    put(static_cast<char>((0xff80U >> following) | (character >> (6 * following))));
    for (unsigned left = following; left-- > 0;) put(static_cast<char>(0x80U | ((character >> (6 * left)) & 0x3fU)));
  }
}

template <class Memory>
bool find_characters(Characters& found, const Layout& layout, uintptr_t field, uint64_t longest = PATH_MAX) {
  constexpr unsigned kWidthMask = 7;
  constexpr unsigned kCompact = 1U << 3;
  constexpr unsigned kAscii = 1U << 4;
  uintptr_t string = 0;
  uint64_t length = 0;
  uint32_t state = 0;
  if (!read<Memory>(string, field) || !read<Memory>(length, string + layout.object.length) ||
      !read<Memory>(state, string + layout.object.string_state)) {
    return false;
  }
  found.count = std::min(length, longest);
  state >>= layout.string.width_shift;
  found.width = state & kWidthMask;
  if (found.width != 1 && found.width != 2 && found.width != 4) return false;
  const bool compact_ascii = (state & kCompact) != 0 && (state & kAscii) != 0;
  found.data = string + (compact_ascii ? layout.string.ascii_data : layout.string.other_data);
  // An instance of a subclass of str keeps its characters elsewhere.
  return (state & kCompact) != 0 || read<Memory>(found.data, found.data);
}

// Nothing where the frame does not lead to a sound code object.
template <class Memory>
std::optional<Code> code_of(const Runtime& runtime, const RawFrame& frame) {
  constexpr uint64_t kLongestLineTable = 16U << 20;  // instructions beyond it have no line
  const Layout& layout = runtime.layout;
  Code code;
  uintptr_t type = 0;
  uintptr_t table = 0;
  uint64_t table_bytes = 0;
  if (!read<Memory>(type, frame.code + layout.object.type) || type != runtime.code_type ||
      !find_characters<Memory>(code.file, layout, frame.code + layout.code.file) ||
      !find_characters<Memory>(code.function, layout, frame.code + layout.code.name) ||
      !read<Memory>(table, frame.code + layout.code.lines) ||
      !read<Memory>(table_bytes, table + layout.object.length) ||
      !read<Memory>(code.first_line, frame.code + layout.code.first_line)) {
    return std::nullopt;
  }
  const std::optional<int64_t> offset = instruction_offset<Memory>(layout, frame);
  if (!offset) return std::nullopt;
  code.offset = *offset;
  code.line_table = table + layout.object.bytes_data;
  code.line_table_bytes = std::min(table_bytes, kLongestLineTable);
  if (layout.code.first_traceable != kAbsent) {
    int32_t first_traceable = 0;
    if (!read<Memory>(first_traceable, frame.code + layout.code.first_traceable)) return std::nullopt;
    code.started = code.offset >= first_traceable * kInstructionBytes;
  }
  return code;
}

}  // namespace ncclguard::callsite::python
