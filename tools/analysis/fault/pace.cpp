#include "analysis/fault/pace.h"

namespace ncclguard::diagnosis {

Pace::Key Pace::key(const Launch& launch) {
  return {launch.name, launch.kernel.grid[0], launch.kernel.grid[1], launch.kernel.grid[2]};
}

// Of the launches that one poll found finished, the first was the frontier until then; the rest took less than a poll.
Pace::Pace(const Process& process) {
  struct Batch {
    Nanos previous_poll = 0;
    std::vector<const Launch*> launches;
  };
  std::unordered_map<uint32_t, Batch> batches;
  for (const Launch& launch : process.history().launches) {
    Batch& batch = batches[launch.stream];
    batch.launches.push_back(&launch);
    if (launch.seen_finished == 0) continue;
    Nanos start = std::max(batch.previous_poll, batch.launches.front()->time);
    for (const Launch* finished : batch.launches) {
      if (finished->kind == LaunchKind::kKernel) {
        durations_[key(*finished)].push_back(before(launch.seen_finished, start));
      }
      start = launch.seen_finished;
    }
    batch = {.previous_poll = launch.seen_finished};
  }
  for (auto& [kernel, durations] : durations_) ranges::sort(durations);
}

std::optional<Nanos> Pace::usual(const Launch& launch) const {
  const auto found = durations_.find(key(launch));
  if (launch.kind != LaunchKind::kKernel || found == durations_.end()) return std::nullopt;
  return found->second[found->second.size() / 2];
}

}  // namespace ncclguard::diagnosis
