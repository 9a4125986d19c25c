// A death that only state records tell of. An old record alone shows nothing; but if NCCL saw a peer's connection
// close, and every other rank is known to have been there, one rank is left.
#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fate.h"
#include "diagnosis/health/nccl_cause.h"
#include "diagnosis/ranks/absence.h"
#include "diagnosis/ranks/departures.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

bool saw_peer_close(const Party& waiter) {
  const format::Incident* error = open_incident(*waiter.process, format::IncidentKind::kNcclError);
  return error != nullptr && nccl_cause(*waiter.process, *error) == NcclCause::kPeerClosed;
}

}  // namespace

void find_silent_rank(const Case& job, Findings& findings) {
  const dossier::Attempt& attempt = job.attempt;
  if (has_explanation(findings) || !attempt.missing_ranks.empty()) return;
  for (const size_t index : stuck_waits(job)) {
    const Wait& wait = job.waits().all[index];
    const auto witness = std::find_if(wait.waiters.begin(), wait.waiters.end(), saw_peer_close);
    const std::vector<int> unseen = unseen_ranks(attempt, wait);
    if (witness == wait.waiters.end() || unseen.size() != 1 || wait.group->size != attempt.ranks_expected) continue;
    const dossier::Process* silent = attempt.holder(unseen.front());
    if (silent == nullptr || fate(*silent) != Fate::kNotObserved || !silent->incidents.empty()) continue;
    Finding finding{
        .kind = Kind::kRankDied,
        .standing = Standing::kAbsence,
        .when = silent->wall(silent->last_seen()),
        .where = {{unseen.front(), silent}},
        .summary = fmt::format("{} saw a peer's connection close in {}, and every other rank was still there",
                               rank_phrase(witness->rank), wait.name()),
        .identity = "was killed without warning",
        .next = fmt::format("see the kernel's and the scheduler's logs on {} for who killed it", silent->node())};
    note_host_memory(*silent, attempt, finding);
    return findings.push_back(std::move(finding));
  }
}

}  // namespace ncclguard::diagnosis
