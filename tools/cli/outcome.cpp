#include "cli/outcome.h"

#include <sys/wait.h>

#include <csignal>

#include "cli/launch.h"
#include "cli/reading.h"
#include "dossier/folders.h"
#include "dossier/liveness.h"

namespace ncclguard::cli {
namespace {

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

std::optional<Outcome> outcome_in(const std::vector<std::string>& folders, const Ended& ended, bool only_offspring) {
  dossier::Dossier dossier = dossier::load(folders);
  fill_in_signal(dossier, ended);
  std::vector<const dossier::Attempt*> since;
  std::vector<const dossier::Attempt*> offspring;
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
  if (offspring.empty() && (only_offspring || since.empty())) return std::nullopt;
  symbols::Symbolizer symbolizer(library_folder());
  const diagnosis::Diagnosis found = diagnose_newest(offspring.empty() ? since : offspring, symbolizer);
  return Outcome{found.verdict.kind, report::render_text({dossier, found, symbolizer})};
}

}  // namespace

std::optional<Outcome> outcome_of(const Ended& ended) {
  std::optional<Outcome> outcome = outcome_in(dossier::default_folders(), ended, false);
  // Every job of this user's on the node shares those, whatever its own folder.
  return outcome ? outcome : outcome_in(dossier::fallback_folders(), ended, true);
}

}  // namespace ncclguard::cli
