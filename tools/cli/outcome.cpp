#include "cli/outcome.h"

#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "cli/launch.h"
#include "cli/reading.h"
#include "dossier/liveness.h"
#include "dossier/recent.h"
#include "dossier/trimming.h"

namespace ncclguard::cli {
namespace {

using Attempts = std::vector<const dossier::Attempt*>;

// Files are dated by a clock that lags a little.
constexpr dossier::WallTime kClockLag = dossier::kSecond / 10;
// Ranks that other commands started may have armed this much earlier, by their hosts' clocks.
constexpr dossier::WallTime kLongestHeadStart = 3600 * dossier::kSecond;

dossier::WallTime wall_time_of(format::Nanos time) {
  const std::chrono::nanoseconds offset =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<dossier::WallTime>(time) + offset.count();
}

bool is_since(const dossier::Process& process, const Ended& ended) {
  return dossier::is_local(process) && process.self.started >= ended.started;
}

// A signal that the crashing thread blocks, or has no stack for, ends a process before the shim can record it.
void fill_in_signal(dossier::Dossier& dossier, const Ended& ended) {
  if (!WIFSIGNALED(ended.wait_status) || WTERMSIG(ended.wait_status) == SIGKILL) return;
  for (dossier::Process& process : dossier.processes) {
    format::Process& self = process.self;
    if (!is_since(process, ended) || self.pid != static_cast<uint32_t>(ended.pid)) continue;
    if (self.ending != format::Ending::kNone) continue;
    self.ended = process.last_seen();
    self.ending = format::Ending::kSignaled;
    self.status = WTERMSIG(ended.wait_status);
  }
}

// Those of the command and its children, else all that began since.
Attempts attempts_of(const dossier::Dossier& dossier, const Ended& ended) {
  Attempts since;
  Attempts offspring;
  for (const dossier::Attempt& attempt : dossier.attempts) {
    bool is_new = false;
    bool is_own = false;
    for (const dossier::Process* process : attempt.processes) {
      const format::Process& self = process->self;
      if (!is_since(*process, ended)) continue;
      is_new = true;
      is_own |= self.pid == static_cast<uint32_t>(ended.pid) || self.parent_pid == static_cast<uint32_t>(ended.pid);
    }
    if (is_new) since.push_back(&attempt);
    if (is_own) offspring.push_back(&attempt);
  }
  return offspring.empty() ? since : offspring;
}

}  // namespace

std::optional<Outcome> outcome_of(const Ended& ended) {
  const std::vector<std::string> folders = dossier::recent_folders(wall_time_of(ended.started) - kClockLag);
  for (const std::string& folder : folders) dossier::trim_journal(folder);
  dossier::Dossier dossier = dossier::load(folders);
  Attempts attempts = attempts_of(dossier, ended);
  if (std::ranges::any_of(attempts, [](const dossier::Attempt* each) { return !each->missing_ranks.empty(); })) {
    dossier = dossier::load(dossier::recent_folders(attempts.front()->started - kLongestHeadStart));
    attempts = attempts_of(dossier, ended);
  }
  if (attempts.empty()) return std::nullopt;
  fill_in_signal(dossier, ended);
  symbols::Symbolizer symbolizer(library_folder());
  const diagnosis::Diagnosis found = diagnose_newest(attempts, symbolizer);
  return Outcome{found.verdict.kind, report::render_text({dossier, found, symbolizer})};
}

}  // namespace ncclguard::cli
