#include "crash/grace.h"

#include <algorithm>
#include <atomic>

#include "options/options.h"
#include "safe/atomics.h"
#include "safe/files.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

constexpr uint64_t kMinCheckpointBytes = 1 << 20;

uint64_t g_extended_to = 0;
std::atomic<uint64_t> g_progress_at{0};
std::atomic<uint64_t> g_waited{0};  // inside salvage calls, since then
std::atomic<uint32_t> g_calls{0};
std::atomic<int64_t> g_unwritten{0};  // of the salvaged bytes
std::atomic<uint64_t> g_written{0};   // by the process, when that was last read

// Returns what the process has written since the last call. The kernel leaves out send().
uint64_t newly_written() {
  constexpr std::string_view kField = "wchar: ";
  char buffer[256];
  std::string_view text = safe::read_file("/proc/self/io", buffer);
  const size_t field = text.find(kField);
  if (field == std::string_view::npos) return 0;
  text.remove_prefix(field + kField.size());
  const auto written = static_cast<uint64_t>(safe::leading_number(text).value_or(0));
  return written - std::min(written, g_written.exchange(written));
}

void note_progress() {
  g_progress_at = safe::now();
  g_waited = 0;
}

}  // namespace

uint64_t grace_left(uint64_t rescued_at) {
  const options::Options& options = options::get();
  const uint64_t longest_wait = 2 * options.salvage_timeout_ns;
  const uint64_t excused = g_calls != 0 ? longest_wait : std::min(g_waited.load(), longest_wait);
  const uint64_t end = std::max(rescued_at, g_progress_at.load()) + options.grace_ns + excused;
  const uint64_t left = safe::time_until(std::max(end, safe::load(g_extended_to)));
  if (left != 0 || g_unwritten <= 0) return left;
  const uint64_t written = newly_written();
  if (written < kMinCheckpointBytes) return 0;
  g_unwritten -= static_cast<int64_t>(written);
  note_progress();
  return options.grace_ns;
}

void extend_grace(uint64_t duration) { safe::raise_to(g_extended_to, safe::deadline_in(duration)); }

void note_salvaged(uint64_t bytes) {
  note_progress();
  g_unwritten += static_cast<int64_t>(bytes);
}

SalvageUnderWay::SalvageUnderWay() : began_(safe::now()) { ++g_calls; }

SalvageUnderWay::~SalvageUnderWay() {
  newly_written();
  const uint64_t since = std::max(began_, g_progress_at.load());
  g_waited += safe::now() - since;
  --g_calls;
}

}  // namespace ncclguard::crash
