// A hang that no rank can be blamed for: it says what is known, and what would decide.
#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fate.h"
#include "diagnosis/ranks/absence.h"
#include "diagnosis/sites.h"
#include "diagnosis/stuck.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

void describe_wait(const Case& job, const Wait& wait, Finding& finding) {
  const Party& waiter = wait.waiters.front();
  const format::Site site = waiter.call != nullptr ? waiter.call->site : waiter.end->site;
  finding.site = site_of(job, *waiter.process, site);
  finding.identity = site_identity(finding.site);
  finding.evidence.push_back({"called", site_line(job, *waiter.process, site)});
  if (wait.unseen.empty() && wait.absent.empty()) {
    finding.summary =
        fmt::format("all {} entered {} alike, and it did not finish", counted(wait.group->size, "rank"), wait.name());
    finding.next =
        "suspect the network or NCCL itself: run `ncclguard doctor` on the nodes, and the job with NCCL_DEBUG=INFO";
    return;
  }
  std::vector<int> ranks = unseen_ranks(job.attempt, wait);
  const bool unseen = !wait.unseen.empty();
  for (size_t index = 0; !unseen && index < wait.absent.size(); ++index) ranks.push_back(wait.absent[index].rank);
  const char* reason = unseen ? "nothing recent is known of it; a missing or old file does not show that it died"
                              : "it had not arrived, but may itself have been held up";
  finding.summary = fmt::format("{} did not finish, and {} {}", wait.name(), ranks_phrase(ranks),
                                unseen ? "may never have reached it" : "had not reached it");
  if (unseen) finding.next = fmt::format("get the dossier or the log of {} and report again", ranks_phrase(ranks));
  ranks.resize(std::min(ranks.size(), kMaxSuspects));
  for (const int rank : ranks)
    finding.candidates.push_back({.rank = rank, .title = rank_phrase(rank), .reason = reason});
}

}  // namespace

void find_unexplained_waits(const Case& job, Findings& findings) {
  const std::optional<Alarm> alarm = first_alarm(job);
  if (!alarm || has_explanation(findings)) return;
  Finding finding{.kind = Kind::kUnknown,
                  .confidence = Confidence::kUnknown,
                  .standing = Standing::kSymptom,
                  .when = alarm->time,
                  .next = "`ncclguard dump` shows where each rank's threads and streams stand"};
  // The end of the chain of waits says the most.
  const Wait* last = nullptr;
  for (const size_t index : stuck_waits(job)) {
    if (last == nullptr || !last->absent.empty()) last = &job.waits().all[index];
  }
  if (last != nullptr) {
    describe_wait(job, *last, finding);
  } else if (const format::Launch* work = stuck_work(*alarm->process);
             work != nullptr || open_incident(*alarm->process, format::IncidentKind::kStall) != nullptr) {
    const Party stuck{alarm->process, job.attempt.rank_of(*alarm->process)};
    const Finding stall = stalled_finding(job, {stuck}, nullptr);
    finding.summary =
        fmt::format("{} makes no progress, perhaps for want of a peer: {}", rank_phrase(stuck.rank), stall.summary);
    finding.evidence = stall.evidence;
    if (work != nullptr && work->kind == format::LaunchKind::kExternalWait) finding.next = stall.next;
    finding.identity = stall.identity;
  } else {
    return;
  }
  findings.push_back(std::move(finding));
}

}  // namespace ncclguard::diagnosis
