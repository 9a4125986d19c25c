#include "callsite/python_frames.h"

#include "callsite/python_code.h"

namespace ncclguard::callsite::python {
namespace {

template <class Memory>
bool read_string(std::string& text, const Characters& string) {
  std::string units(string.count * string.width, '\0');
  if (!Memory::read(units.data(), string.data, units.size())) return false;
  as_utf8(string, units.data(), [&](char byte) { text += byte; });
  return true;
}

}  // namespace

template <class Memory>
std::optional<SourcePosition> position_of(const Runtime& runtime, const RawFrame& frame) {
  const std::optional<Code> code = code_of<Memory>(runtime, frame);
  if (!code) return std::nullopt;
  SourcePosition position{.started = code->started};
  std::string table(code->line_table_bytes, '\0');
  if (!read_string<Memory>(position.file, code->file) || !read_string<Memory>(position.function, code->function) ||
      !Memory::read(table.data(), code->line_table, table.size())) {
    return std::nullopt;
  }
  position.line = line_at(runtime.layout.line_format, table, code->first_line, code->offset);
  return position;
}

std::string text_of(const Layout& layout, uintptr_t string, uint64_t longest) {
  Characters characters;
  std::string text;
  if (find_characters<ForeignMemory>(characters, layout, reinterpret_cast<uintptr_t>(&string), longest))
    read_string<ForeignMemory>(text, characters);
  return text;
}

template std::optional<SourcePosition> position_of<OwnMemory>(const Runtime&, const RawFrame&);
template std::optional<SourcePosition> position_of<ForeignMemory>(const Runtime&, const RawFrame&);

}  // namespace ncclguard::callsite::python
