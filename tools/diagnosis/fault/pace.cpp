#include "diagnosis/fault/pace.h"

#include <algorithm>
#include <unordered_map>

namespace ncclguard::diagnosis::fault {

Pace::Key Pace::key(const format::Launch& launch) {
  return {launch.name, launch.kernel.grid[0], launch.kernel.grid[1], launch.kernel.grid[2]};
}

// Of the launches that one poll found finished, the first was the frontier until then; the rest took less than a poll.
Pace::Pace(const dossier::Process& process) {
  struct Batch {
    format::Nanos previous_poll = 0;
    std::vector<const format::Launch*> launches;
  };
  std::unordered_map<uint32_t, Batch> batches;
  for (const format::Launch& launch : process.history().launches) {
    Batch& batch = batches[launch.stream];
    batch.launches.push_back(&launch);
    if (launch.seen_finished == 0) continue;
    format::Nanos start = std::max(batch.previous_poll, batch.launches.front()->time);
    for (const format::Launch* finished : batch.launches) {
      if (finished->kind == format::LaunchKind::kKernel) {
        durations_[key(*finished)].push_back(launch.seen_finished - std::min(start, launch.seen_finished));
      }
      start = launch.seen_finished;
    }
    batch = {.previous_poll = launch.seen_finished};
  }
  for (auto& [kernel, durations] : durations_) std::sort(durations.begin(), durations.end());
}

std::optional<format::Nanos> Pace::usual(const format::Launch& launch) const {
  const auto found = durations_.find(key(launch));
  if (launch.kind != format::LaunchKind::kKernel || found == durations_.end()) return std::nullopt;
  return found->second[found->second.size() / 2];
}

}  // namespace ncclguard::diagnosis::fault
