#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/ranks/departures.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {

void note_host_memory(const dossier::Process& process, const dossier::Attempt& attempt, Finding& finding) {
  const format::Process& self = process.self;
  const std::string resident =
      self.resident_bytes != 0 ? size_phrase(self.resident_bytes) + " resident" : "resident size not observed";
  const std::string limit =
      self.memory_limit_bytes != 0 ? "cgroup limit " + size_phrase(self.memory_limit_bytes) : "no cgroup limit";
  // The victim cannot see its own kill counted, but a neighbour in its cgroup that outlives it does.
  const bool counted_kill =
      self.oom_kills >= 0 &&
      std::any_of(attempt.processes.begin(), attempt.processes.end(), [&](const dossier::Process* other) {
        return other->node() == process.node() && other->self.memory_limit_bytes == self.memory_limit_bytes &&
               other->self.oom_kills_at_start == self.oom_kills_at_start && other->self.oom_kills > self.oom_kills;
      });
  finding.evidence.push_back(
      {"host", fmt::format("{}; {}{}", resident, limit,
                           counted_kill ? "; OOM-killed: its cgroup then counted a kill for want of memory" : "")});
  finding.details.push_back({"host.resident_bytes", static_cast<int64_t>(self.resident_bytes)});
  finding.details.push_back({"host.memory_limit_bytes", static_cast<int64_t>(self.memory_limit_bytes)});
  finding.details.push_back({"host.oom_kill_counted", counted_kill});
  if (!counted_kill) return;
  finding.action = Action::kFixConfig;
  finding.next = "give the job more host memory, or make it use less: fewer data loader workers, less caching";
}

}  // namespace ncclguard::diagnosis
