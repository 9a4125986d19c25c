// A collective that some ranks called and the others never will: the job hangs or ends with no two calls at odds.
#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fate.h"
#include "diagnosis/ranks/pairing.h"
#include "diagnosis/sites.h"
#include "diagnosis/stuck.h"
#include "diagnosis/waits.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Member;
using Members = std::vector<const Member*>;

constexpr size_t kMostGroupsExamined = kMaxSuspects / 2;

// The members that have called more collectives than the fewest, and those that have not.
struct Split {
  uint64_t number = 0;  // of the first unanswered call
  Members callers;
  Members rest;
};

Split split_of(const dossier::Group& group) {
  Split split;
  const auto fewest =
      std::min_element(group.members.begin(), group.members.end(),
                       [](const Member& a, const Member& b) { return a.end->collectives < b.end->collectives; });
  if (fewest == group.members.end()) return split;
  split.number = fewest->end->collectives + 1;
  for (const Member& member : group.members)
    (member.end->collectives >= split.number ? split.callers : split.rest).push_back(&member);
  return split;
}

bool all_finished(const Members& members) {
  return std::all_of(members.begin(), members.end(), [](const Member* member) {
    return fate(*member->process) == Fate::kFinished && !left_behind(*member->process, *member->end);
  });
}

// A broadcast can finish with nobody listening. A call that was merely left pending at a clean exit did no harm.
bool finished_unanswered(const Split& split) {
  const Member& caller = *split.callers.front();
  const std::vector<format::Collective>& calls = caller.process->collectives;
  return cut_off_time(*caller.process) == 0 &&
         std::any_of(calls.begin(), calls.end(), [&](const format::Collective& call) {
           return call.number == split.number && is_numbered(caller, call) && caller.process->finished(call);
         });
}

bool any_stuck(const Case& job, const Members& members) {
  return std::any_of(members.begin(), members.end(), [&](const Member* member) {
    return job.waits().is_waiting(*member->process) && stuck_time(*member->process, job.waits()) != 0;
  });
}

// The callers only began one more turn of their loop, and the rest exited without destroying the communicator. So
// does a job whose SIGTERM handler exits, on the ranks that were not yet waiting.
bool rest_broke_off(const Split& split) {
  const Member& caller = *split.callers.front();
  const format::Collective* call = numbered(caller, split.number);
  if (call == nullptr || call->site == 0) return false;
  const std::vector<format::Collective>& calls = caller.process->collectives;
  return std::none_of(
             split.rest.begin(), split.rest.end(),
             [](const Member* member) { return member->end->state == format::CommunicatorState::kDestroyed; }) &&
         std::any_of(calls.begin(), calls.end(), [&](const format::Collective& earlier) {
           return is_numbered(caller, earlier) && earlier.number < split.number && earlier.site == call->site;
         });
}

std::vector<int> ranks_of(const Members& members) {
  std::vector<int> ranks;
  for (const Member* member : members) ranks.push_back(member->rank);
  return ranks;
}

Finding describe(const Case& job, const dossier::Group& group, const Split& split, const std::optional<Slip>& slip) {
  const Member& caller = *split.callers.front();
  const format::Collective* call = numbered(caller, split.number);
  const std::string who = ranks_phrase(ranks_of(split.callers));
  Finding finding{
      .kind = Kind::kCollectiveMismatch,
      .standing = Standing::kOrigin,
      .action = Action::kFixCode,
      .when = caller.process->wall(call != nullptr ? call->time : caller.process->last_seen()),
      .summary = fmt::format("{} called {} of a communicator of {}, and {} did not", who,
                             call != nullptr ? collective_name(*call) : fmt::format("collective {}", split.number),
                             group.size, ranks_phrase(ranks_of(split.rest))),
      .next = "a collective must be called by every rank of its group, or by none"};
  const bool callers_are_few = split.callers.size() < split.rest.size();
  const bool rest_left = !slip && !all_finished(split.callers);
  const bool undecided = rest_left && rest_broke_off(split);
  if (undecided) finding.action = Action::kInvestigate;
  if (split.callers.size() != split.rest.size() && !undecided) {
    for (const Member* member : callers_are_few ? split.callers : split.rest)
      finding.where.push_back(place_of(*member));
  } else {
    for (const Members* side : {&split.callers, &split.rest}) {
      finding.candidates.push_back({.rank = side->front()->rank,
                                    .title = ranks_phrase(ranks_of(*side)),
                                    .reason = undecided
                                                  ? "either one side has a step too many, or the other left too soon"
                                                  : "no side has a majority"});
    }
  }
  if (call != nullptr) {
    finding.site = site_of(job, *caller.process, slip ? slip->extra_call->site : call->site);
    finding.details = collective_details(*call);
    finding.evidence.push_back({"called", fmt::format("{}: {}, at {}", who, collective_signature(*call),
                                                      site_line(job, *caller.process, call->site))});
  }
  finding.identity = "extra call" + site_identity(finding.site);
  if (slip) note_slip(job, *slip, finding);
  if (!callers_are_few) {
    const Member& skipper = *split.rest.front();
    note_failed_allocation(job, place_of(skipper), skipper.process->last_seen(), finding);
  }
  return finding;
}

}  // namespace

void find_extra_calls(const Case& job, Findings& findings) {
  const auto is_mismatch = [](const Finding& finding) {
    return finding.kind == Kind::kCollectiveMismatch && finding.standing == Standing::kOrigin;
  };
  if (std::any_of(findings.begin(), findings.end(), is_mismatch)) return;
  size_t examined = 0;
  for (const dossier::Group& group : job.attempt.groups) {
    const Split split = split_of(group);
    if (split.callers.empty()) continue;
    const bool rest_finished = all_finished(split.rest);
    const bool all_ended_well = rest_finished && all_finished(split.callers) && finished_unanswered(split);
    const bool up_to_date = std::all_of(split.rest.begin(), split.rest.end(), [&](const Member* member) {
      return job.waits().awaited.contains(member->process) && fault_time(*member->process) == 0;
    });
    if (!all_ended_well && !(up_to_date && (rest_finished || any_stuck(job, split.callers)))) continue;
    if (++examined > kMostGroupsExamined) return;
    const std::optional<Slip> slip = find_slip(*split.callers.front(), *split.rest.front(), split.number);
    // A few ranks that ended while the others wait have left early, which another rule tells.
    const bool lone_callers = rest_finished && split.callers.size() < split.rest.size() &&
                              static_cast<int>(split.rest.size()) * 2 > group.size;
    if (slip || all_ended_well || lone_callers) return findings.push_back(describe(job, group, split, slip));
  }
}

}  // namespace ncclguard::diagnosis
