#include "health/clean_up.h"

#include "ncclguard/python_source.h"
#include "safe/files.h"

namespace ncclguard::health {
namespace {

size_t indent_of(std::string_view line) { return line.find_first_not_of(" \t\r"); }

std::string_view statement(std::string_view line) { return line.substr(std::min(indent_of(line), line.size())); }

bool is_code(std::string_view line) { return !statement(line).empty() && !statement(line).starts_with('#'); }

bool ends_the_program(std::span<const std::string_view> rest, size_t depth) {
  for (const std::string_view line : rest) {
    if (!is_code(line)) continue;
    if (indent_of(line) <= depth) break;
    if (statement(line).starts_with("raise") || sites::contains(line, "exit(")) return true;
  }
  return false;
}

bool is_on_the_way_out(std::span<const std::string_view> lines, size_t index) {
  if (statement(lines[index]).starts_with("with ")) return true;
  size_t depth = indent_of(lines[index]) + 1;
  for (size_t above = index + 1; above-- > 0;) {
    if (!is_code(lines[above]) || indent_of(lines[above]) >= depth) continue;
    depth = indent_of(lines[above]);
    const std::string_view header = statement(lines[above]);
    if (header.starts_with("finally")) return true;
    if (header.starts_with("except")) return ends_the_program(lines.subspan(std::max(index, above + 1)), depth);
    if (header.starts_with("def ")) break;
  }
  return false;
}

}  // namespace

bool is_clean_up_for(const callsite::python::Raised& raised, std::span<const callsite::python::SourcePosition> stack) {
  if (raised.stack.empty()) return false;
  const auto handler = std::find_if(stack.rbegin(), stack.rend(), [&](const callsite::python::SourcePosition& it) {
    return it.file == raised.stack.front().file && it.function == raised.stack.front().function;
  });
  if (handler == stack.rend() || !handler->file.ends_with(".py")) return false;
  std::vector<char> buffer(kLargestSource);
  const std::vector<std::string_view> lines = lines_of(safe::read_file(handler->file.c_str(), buffer));
  return handler->line != 0 && handler->line <= lines.size() && is_on_the_way_out(lines, handler->line - 1);
}

}  // namespace ncclguard::health
