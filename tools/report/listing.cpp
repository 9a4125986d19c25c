#include "report/listing.h"

#include <fmt/format.h>

#include "report/printable.h"

namespace ncclguard::report {
namespace {

// A longer cell pushes the rest of its line out, and leaves the other lines alone.
constexpr size_t kWidestColumn = 48;

struct CellText {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(std::nullptr_t /*none*/) const { return "-"; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(const std::string& value) const { return value.empty() ? "-" : printable(value); }
  std::string operator()(const std::vector<int64_t>& values) const {
    constexpr size_t kMost = 8;
    if (values.empty()) return "-";
    const auto shown = values.begin() + static_cast<ptrdiff_t>(std::min(values.size(), kMost));
    return fmt::format("{}{}", fmt::join(values.begin(), shown, ","), shown == values.end() ? "" : ",...");
  }
};

}  // namespace

std::string table_text(const Table& table, const std::string& indent) {
  if (table.rows.empty()) return {};
  std::vector<std::vector<std::string>> lines(1);
  for (const Detail& cell : table.rows.front()) lines.front().push_back(cell.key);
  for (const Row& row : table.rows) {
    lines.emplace_back();
    for (const Detail& cell : row) lines.back().push_back(std::visit(CellText(), cell.value));
  }
  std::vector<size_t> widths(lines.front().size());
  for (const auto& line : lines) {
    for (size_t column = 0; column < line.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), std::min(line[column].size(), kWidestColumn));
    }
  }
  widths.back() = 0;
  std::string text;
  for (const auto& line : lines) {
    for (size_t column = 0; column < line.size(); ++column) {
      text += fmt::format("{}{:<{}}", column == 0 ? indent : "  ", line[column], widths[column]);
    }
    text += '\n';
  }
  return text;
}

}  // namespace ncclguard::report
