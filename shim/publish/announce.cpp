#include "publish/announce.h"

#include "incident/table.h"
#include "options/options.h"
#include "publish/state_record.h"
#include "publish/summary.h"
#include "safe/lock.h"

namespace ncclguard::publish {
namespace {

constexpr std::string_view kPrefix = format::state::kLinePrefix;
constexpr uint64_t kLockTimeout = 3 * safe::kSecond;
constexpr uint64_t kWindow = 60 * safe::kSecond;
constexpr int kMostPerWindow = 20;

safe::LockWord g_lock{0};  // guards all below
constinit StateRecord g_record;
char g_lines[format::state::kLongestLine];
uint64_t g_printed_digest = 0;
uint64_t g_window_end = 0;
int g_in_window = 0;

// A job that meets an error at every step must not drown its own log.
bool within_quota() {
  if (safe::time_until(g_window_end) == 0) {
    g_window_end = safe::deadline_in(kWindow);
    g_in_window = 0;
  }
  if (g_in_window == kMostPerWindow) print_line("further incidents this minute go to the dossier alone");
  g_in_window = std::min(g_in_window, kMostPerWindow + 1) + 1;
  return g_in_window <= kMostPerWindow;
}

void print_state() {
  g_printed_digest = evidence_digest();
  g_record.take();
  options::print(g_record.line());
}

}  // namespace

void announce(const format::Incident& incident) {
  const safe::TimedLock lock(g_lock, kLockTimeout);
  const bool final = incident::is_death(incident.kind) || incident.kind == format::IncidentKind::kFault;
  if (!lock || (!final && !within_quota())) return;
  safe::Writer lines(g_lines);
  describe(lines, kPrefix, incident);
  write_next_step(lines, kPrefix);
  if (lines.full()) lines.cut_to(lines.view().rfind('\n') + 1);
  options::print(lines.view());
  print_state();
}

void announce_late_evidence() {
  const safe::TimedLock lock(g_lock, kLockTimeout);
  if (lock && g_printed_digest != 0 && g_printed_digest != evidence_digest() && within_quota()) print_state();
}

void print_line(std::string_view words) {
  safe::Buffer<640> line;
  write_process_name(line << kPrefix);
  options::print((line << ": " << words << '\n').view());
}

}  // namespace ncclguard::publish
