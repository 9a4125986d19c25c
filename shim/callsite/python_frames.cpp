#include "callsite/python_frames.h"

#include <algorithm>
#include <climits>

#include "callsite/python_lines.h"

namespace ncclguard::callsite::python {
namespace {

constexpr uint64_t kLongestName = PATH_MAX;        // in characters; the rest is dropped
constexpr uint64_t kLongestLineTable = 16U << 20;  // in bytes; instructions beyond it have no line

void append_utf8(std::string& text, uint32_t character) {
  // Python holds each byte of a file name that is not valid UTF-8 as one of these surrogates.
  const bool escaped_byte = character >= 0xdc80 && character <= 0xdcff;
  if (character < 0x80 || escaped_byte) {
    text += static_cast<char>(character);
    return;
  }
  const unsigned following = character < 0x800 ? 1 : character < 0x1'0000 ? 2 : 3;
  text += static_cast<char>((0xff80U >> following) | (character >> (6 * following)));
  for (unsigned left = following; left-- > 0;) text += static_cast<char>(0x80U | ((character >> (6 * left)) & 0x3fU));
}

template <class Memory>
bool read_string(std::string& text, const StringLayout& layout, uintptr_t field) {
  constexpr unsigned kWidthShift = 2;
  constexpr unsigned kWidthMask = 7;
  constexpr unsigned kCompact = 1U << 5;
  constexpr unsigned kAscii = 1U << 6;
  uintptr_t string = 0;
  uint64_t length = 0;
  uint8_t state = 0;
  if (!read<Memory>(string, field) || !read<Memory>(length, string + kObjectLength) ||
      !read<Memory>(state, string + kStringState)) {
    return false;
  }
  const size_t width = (state >> kWidthShift) & kWidthMask;
  if (width != 1 && width != 2 && width != 4) return false;
  uintptr_t data = string + ((state & kCompact) != 0 && (state & kAscii) != 0 ? layout.ascii_data : layout.other_data);
  // An instance of a subclass of str keeps its characters elsewhere.
  if ((state & kCompact) == 0 && !read<Memory>(data, data)) return false;

  std::string units(std::min(length, kLongestName) * width, '\0');
  if (!Memory::read(units.data(), data, units.size())) return false;
  for (size_t at = 0; at < units.size(); at += width) {
    uint32_t character = 0;
    std::memcpy(&character, &units[at], width);
    append_utf8(text, character);
  }
  return true;
}

template <class Memory>
bool read_line_table(std::string& table, uintptr_t field) {
  uintptr_t bytes = 0;
  uint64_t length = 0;
  if (!read<Memory>(bytes, field) || !read<Memory>(length, bytes + kObjectLength)) return false;
  table.resize(std::min(length, kLongestLineTable));
  return Memory::read(table.data(), bytes + kBytesData, table.size());
}

int64_t instruction_offset(const Layout& layout, const RawFrame& frame) {
  const int64_t counted = static_cast<int32_t>(frame.instruction);
  if (layout.line_format == LineFormat::kSteps) return counted;
  if (layout.line_format == LineFormat::kRanges) return counted * kInstructionBytes;
  return static_cast<int64_t>(frame.instruction - frame.code - layout.code.size);
}

}  // namespace

template <class Memory>
std::optional<Position> position_of(const Runtime& runtime, const RawFrame& frame) {
  const Layout& layout = runtime.layout;
  uintptr_t type = 0;
  if (!read<Memory>(type, frame.code + kObjectType) || type != runtime.code_type) return std::nullopt;

  Position position;
  std::string table;
  int32_t first_line = 0;
  if (!read_string<Memory>(position.file, layout.string, frame.code + layout.code.file) ||
      !read_string<Memory>(position.function, layout.string, frame.code + layout.code.name) ||
      !read_line_table<Memory>(table, frame.code + layout.code.lines) ||
      !read<Memory>(first_line, frame.code + layout.code.first_line)) {
    return std::nullopt;
  }
  const int64_t offset = instruction_offset(layout, frame);
  position.line = line_at(layout.line_format, table, first_line, offset);
  if (layout.code.first_traceable != kAbsent) {
    int32_t first_traceable = 0;
    if (!read<Memory>(first_traceable, frame.code + layout.code.first_traceable)) return std::nullopt;
    position.started = offset >= first_traceable * kInstructionBytes;
  }
  return position;
}

template std::optional<Position> position_of<OwnMemory>(const Runtime&, const RawFrame&);
template std::optional<Position> position_of<ForeignMemory>(const Runtime&, const RawFrame&);

}  // namespace ncclguard::callsite::python
