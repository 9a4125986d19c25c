// The report for a terminal: one screen, whatever the size of the job.
#include <fmt/format.h>

#include "report/printable.h"
#include "report/report.h"

namespace ncclguard::report {
namespace {

constexpr size_t kScreenRows = 40;
constexpr size_t kScreenColumns = 120;
constexpr size_t kMargin = 15;  // the label, and the mark of a line that was cut
constexpr size_t kLongestLine = 480;
constexpr size_t kLongestAside = 150;

struct Room {
  size_t line;  // the headline and "next" always get kLongestLine
  size_t candidates;
  size_t other_findings;
};
// The report takes the first with which it fits the screen.
constexpr std::array<Room, 3> kRooms{
    {{kLongestLine, 4, 3}, {2 * kScreenColumns - kMargin, 2, 1}, {kScreenColumns - kMargin, 2, 1}}};

// Takes `folder` off the paths that begin with it, but for the first `kept`.
std::string shorten_paths(std::string text, std::string_view folder, int kept) {
  if (folder.size() < 2) return text;
  const std::string prefix = fmt::format(" {}/", folder);
  for (size_t at = 0; (at = text.find(prefix, at)) != std::string::npos;) {
    ++at;
    if (kept-- <= 0) text.erase(at, prefix.size() - 1);
  }
  return text;
}

// Victims' errors are left to the line "others".
Lines other_findings(const Report& report, size_t most) {
  Lines lines;
  size_t count = 0;
  for (const Description& finding : report.findings) {
    const bool is_in_headline = report.verdict.kind == Kind::kNone && finding.standing == Standing::kAside &&
                                &finding == &report.findings.front();
    if (is_verdict(report, finding) || is_symptom(finding) || is_in_headline || ++count > most) continue;
    lines.push_back(
        {finding.standing == Standing::kRecovered ? "recovered" : "also", printable(headline(finding), kLongestAside)});
  }
  if (count > most) lines.push_back({"", fmt::format("and {} more in the JSON", count - most)});
  return lines;
}

size_t rows_on_screen(std::string_view text) {
  size_t rows = 0;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1))
    rows += std::max<size_t>((end + kScreenColumns - 1) / kScreenColumns, 1);
  return rows;
}

std::string render_within(const Report& report, const Room& room) {
  const Description& verdict = report.verdict;
  const Process* blamed = verdict.where.empty() ? nullptr : verdict.where.front().process;
  const Process& process = blamed != nullptr ? *blamed : *report.attempt().processes.front();
  const std::string_view folder = process.text(process.self.directory);
  std::string text = printable(shorten_paths(headline(verdict), folder, 0), kLongestLine) + "\n" +
                     lay_out(finding_lines(verdict, room.candidates), room.line, folder) +
                     lay_out(other_findings(report, room.other_findings), room.line, folder);
  // Another folder need be said only once.
  if (verdict.site && verdict.site->file.starts_with('/')) {
    text = shorten_paths(std::move(text), printable(verdict.site->file.substr(0, verdict.site->file.rfind('/'))), 1);
  }
  return text + lay_out(run_lines(report), room.line, {});
}

}  // namespace

std::string lay_out(const Lines& lines, size_t longest, std::string_view folder) {
  std::string text;
  for (const Line& line : lines) {
    const std::string short_text = shorten_paths(" " + line.text, folder, 0).substr(1);
    text += fmt::format("  {:<9} {}\n", printable(line.label),
                        printable(short_text, line.label == "next" ? kLongestLine : longest));
  }
  return text;
}

std::string render_text(const Report& report) {
  std::string text;
  for (const Room& room : kRooms) {
    text = render_within(report, room);
    if (rows_on_screen(text) <= kScreenRows) break;
  }
  return text;
}

}  // namespace ncclguard::report
