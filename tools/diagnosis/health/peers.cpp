#include "diagnosis/health/peers.h"

#include <algorithm>

#include "diagnosis/clocks.h"
#include "diagnosis/fate.h"
#include "dossier/liveness.h"

namespace ncclguard::diagnosis {

Departures::Departures(const Case& job) : clocks_(job.clocks()) {
  for (const dossier::Process* process : job.attempt.processes) {
    const bool quiet = std::all_of(process->incidents.begin(), process->incidents.end(),
                                   [](const format::Incident& each) { return (each.flags & format::kRecovered) != 0; });
    if (!quiet || !is_gone(fate(*process))) continue;
    const dossier::WallTime left = clocks_.at(*process, process->last_seen());
    first_ = count_++ == 0 ? left : std::min(first_, left);
  }
}

bool Departures::one_left_before(const dossier::Process& process, format::Nanos time) const {
  const format::Nanos last_seen = process.last_seen();
  return count_ != 0 && first_ <= clocks_.at(process, time) && last_seen > dossier::kOldestLifeSign &&
         first_ < clocks_.at(process, last_seen - dossier::kOldestLifeSign);
}

}  // namespace ncclguard::diagnosis
