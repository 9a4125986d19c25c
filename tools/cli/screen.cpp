#include "cli/screen.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "analysis/facts.h"
#include "cli/verb.h"
#include "report/printable.h"

namespace ncclguard::cli {
namespace {

constexpr dossier::WallTime kHeartbeat = 60 * dossier::kSecond;

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::string situation_of(const report::Status& status) {
  std::string key =
      fmt::format("{} {} {}", status.report.attempt().number, name(status.condition), signature(status.report.verdict));
  for (const report::ProcessStatus* it : status.awaited) key += fmt::format(" {} {}", it->rank, it->at->line);
  for (const report::Description* it : status.stragglers) key += " slow " + report::ranks_phrase(it->where);
  return key;
}

}  // namespace

Screen::Screen() : is_terminal_(can_redraw()) {}

void Screen::show(const report::Status& status) {
  if (is_terminal_) return redraw(status_text(status));
  const std::string time = dossier::rfc3339(status.time);
  if (std::string now = situation_of(status); std::exchange(situation_, now) != now) {
    print(time + " " + status_text(status));
  } else if (status.time - logged_ >= kHeartbeat) {
    const std::string steps = status.pace.steps != 0 ? "; steps: " + report::pace_phrase(status.pace) : "";
    print(fmt::format("{} {}{}\n", time, status_headline(status), steps));
  } else {
    return;
  }
  logged_ = status.time;
}

void Screen::say(const std::string& line) {
  if (is_terminal_) return redraw(report::printable(line) + "\n");
  if (std::exchange(situation_, line) != line) print(report::printable(line) + "\n");
}

// Each line is written over the old one, so that nothing flickers. What does not fit would scroll the first lines away.
void Screen::redraw(const std::string& text) {
  winsize size{};
  const bool has_size = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row != 0 && size.ws_col != 0;
  std::string frame = std::exchange(is_cleared_, true) ? "\033[H" : "\033[H\033[2J";
  size_t rows = 0;
  for (const std::string_view line : diagnosis::split(text, '\n')) {
    rows += has_size ? line.size() / size.ws_col + 1 : 0;
    if (has_size && rows >= size.ws_row && frame.ends_with('\n')) break;
    // After a full row the cursor rests on the last letter, which erasing would take too.
    frame += fmt::format("{}{}\n", line, has_size && line.size() % size.ws_col == 0 ? "" : "\033[K");
  }
  print(frame + "\033[J");
}

}  // namespace ncclguard::cli
