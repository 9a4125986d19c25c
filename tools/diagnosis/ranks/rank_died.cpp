// A rank that was killed, failed or left early, while the others went on.
#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/ranks/absence.h"
#include "diagnosis/ranks/departures.h"
#include "diagnosis/ranks/pairing.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

// Of several ranks that exited together, those that waited for one of the others only followed it.
void drop_followers(const Waits& waits, std::vector<Departure>& together) {
  const auto led = [&](const Departure& each) {
    return waits.awaited.contains(each.process) && !waits.is_waiting(*each.process);
  };
  if (std::any_of(together.begin(), together.end(), led))
    std::erase_if(together, [&](const Departure& each) { return !led(each); });
}

bool waits_for_the_unseen(const Waits& waits, const Process& process) {
  const Wait* wait = waits.oldest(process);
  return wait != nullptr && !wait->unseen.empty();
}

// Whether the ends of these ranks are a cause, and not the echo of something that was not seen.
bool can_be_blamed(const Case& job, std::vector<Departure>& together, size_t survivors) {
  const Waits& waits = job.waits();
  switch (together.front().fate) {
    case Fate::kFinished:
      return true;
    case Fate::kFailed:
      if (together.size() > 1) drop_followers(waits, together);
      if (job.attempt.ranks_expected == 1 || waits_for_the_unseen(waits, *together.front().process)) return false;
      return together.size() == 1 || waits.awaited.contains(together.front().process);
    case Fate::kStopped:
      return survivors != 0 && together.size() * 2 <= job.attempt.processes.size() && !has_unseen_ends(job.attempt);
    default:
      return survivors != 0;
  }
}

void say_how(const Case& job, const Departure& first, size_t count, Finding& finding) {
  const Process& process = *first.process;
  const auto awaited = job.waits().awaited.find(&process);
  const std::string before =
      awaited == job.waits().awaited.end() ? "" : " before " + awaited_call(job.waits().all[awaited->second.front()]);
  finding.identity = fate_phrase(process);
  finding.summary =
      fmt::format("{} {}{}, ahead of the other ranks", count == 1 ? "it" : "each", finding.identity, before);
  if (first.fate == Fate::kFinished) {
    finding.summary = fmt::format("{} left early, with status 0,{}", count == 1 ? "it" : "each", before);
    finding.action = Action::kFixCode;
    finding.next = "give every rank the same number of steps: look for uneven data, or a batch that was skipped";
  } else if (first.fate == Fate::kFailed) {
    finding.next = "read that rank's own output: its error is the first, and the others' follow from it";
  } else if (first.fate == Fate::kStopped) {
    finding.action = Action::kRetry;
    finding.next = fmt::format("find who signalled it; {} may have been preempted or drained", process.node());
  } else {
    finding.next = fmt::format("see the kernel's and the scheduler's logs on {} for who killed it", process.node());
    note_host_memory(process, job.attempt, finding);
  }
}

Finding describe(const Case& job, const std::vector<Departure>& together) {
  const Process& process = *together.front().process;
  Finding finding{.kind = Kind::kRankDied, .standing = Standing::kAbsence, .when = process.wall(process.last_seen())};
  for (const Departure& each : together) finding.where.push_back({job.attempt.rank_of(*each.process), each.process});
  say_how(job, together.front(), together.size(), finding);
  note_last_collective(job, process, finding);
  note_failed_allocation(job, finding.where.front(), process.last_seen(), finding);
  return finding;
}

}  // namespace

void find_dead_ranks(const Case& job, Findings& findings) {
  auto [together, survivors] = first_departures(job, findings);
  if (together.empty() || !can_be_blamed(job, together, survivors)) return;
  Finding finding = describe(job, together);
  // It came before every fault and crash that was found, so those may follow from it. An exit says less than a kill:
  // a rank may exit on an error that a peer's fault gave it before that fault was noticed.
  const bool killed = together.front().fate == Fate::kVanished || together.front().fate == Fate::kStopped;
  const bool later_failures = std::any_of(findings.begin(), findings.end(),
                                          [](const Finding& each) { return each.standing == Standing::kFailure; });
  if (killed && later_failures) finding.standing = Standing::kFailure;
  findings.push_back(std::move(finding));
}

}  // namespace ncclguard::diagnosis
