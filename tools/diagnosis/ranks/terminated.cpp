// A job that was ended from outside: preemption, its time limit, a user. Nobody is blamed.
#include <fmt/format.h>

#include "diagnosis/ranks/absence.h"
#include "diagnosis/ranks/departures.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {

void find_termination(const Case& job, Findings& findings) {
  if (has_explanation(findings)) return;
  const auto& [together, survivors] = first_departures(job, findings);
  if (together.empty()) return;
  const Departure& first = together.front();
  const bool most_were_stopped = first.fate == Fate::kStopped && together.size() * 2 > job.attempt.processes.size();
  if ((first.fate != Fate::kStopped && first.fate != Fate::kVanished) || (survivors != 0 && !most_were_stopped)) return;
  const std::string how = fate_phrase(*first.process);
  std::vector<int> ranks;
  ranks.reserve(together.size());
  for (const Departure& each : together) ranks.push_back(job.attempt.rank_of(*each.process));
  const std::string who = job.attempt.ranks_expected == 1 ? "the process" : "every rank";
  const std::string earliest = fmt::format("the first to end ({})", ranks_phrase(ranks));
  Finding finding{.kind = Kind::kTerminated,
                  .standing = Standing::kEnded,
                  .action = Action::kRetry,
                  .when = first.process->wall(first.process->last_seen()),
                  .summary = fmt::format("the job was ended from outside, with no failure before it: {} {}",
                                         together.size() == job.attempt.processes.size() ? who : earliest, how),
                  .identity = how,
                  .next = "retry from the last checkpoint; the scheduler's log says who ended it"};
  if (first.fate == Fate::kVanished) note_host_memory(*first.process, job.attempt, finding);
  // A launcher ends all the others in just this way when one rank has died.
  if (has_unseen_ends(job.attempt)) {
    finding.kind = Kind::kUnknown;
    finding.confidence = Confidence::kUnknown;
    finding.standing = Standing::kSymptom;
    finding.action = Action::kInvestigate;
    finding.summary = "the ranks that were seen were ended from outside; one that was not seen may have died first";
    finding.next = "get the other ranks' dossiers or logs and report again";
  }
  findings.push_back(std::move(finding));
}

}  // namespace ncclguard::diagnosis
