// A rank that came to a collective after a watchdog had timed out on it. The watchdog aborts some time later, and by
// then the ranks have moved on or failed, so where they stand at the end says nothing.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "diagnosis/fate.h"
#include "diagnosis/ranks/absence.h"
#include "diagnosis/ranks/pairing.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Member;
using dossier::Process;
using format::Collective;
using format::Operation;

struct TimeOut {
  const Process* process;
  const Collective* call;
  dossier::WallTime time;  // on the common timeline
};

struct Arrival {
  const Member* member;
  const Collective* call;
};

std::optional<TimeOut> first_time_out(const Case& job) {
  std::optional<TimeOut> first;
  for (const Process* process : job.attempt.processes) {
    const format::Incident* abort = open_incident(*process, format::IncidentKind::kAbort);
    if (abort == nullptr || !is_by_watchdog(*abort) || !is_giving_up(*process, *abort)) continue;
    const TimeOut own{process, process->collective(abort->collective), job.clocks().at(*process, time_out_of(*abort))};
    if (own.call != nullptr && (!first || own.time < first->time)) first = own;
  }
  // After an error, a watchdog aborts whether or not anybody is late.
  const auto failed_before = [&](const Process* process) {
    const format::Incident* error = open_incident(*process, format::IncidentKind::kNcclError);
    return error != nullptr && (process == first->process || job.clocks().at(*process, error->time) < first->time);
  };
  const auto& all = job.attempt.processes;
  return first && std::none_of(all.begin(), all.end(), failed_before) ? first : std::nullopt;
}

// The member's side of a call that the rank at `place` made, or null.
const Collective* side_of(const Member& member, const Collective& call, int place) {
  if (call.operation < Operation::kSend) return numbered(member, call.number);
  const Operation wanted = call.operation == Operation::kSend ? Operation::kRecv : Operation::kSend;
  for (const Collective& other : member.process->history().collectives) {
    const bool matches = other.operation == wanted && other.peer == place && other.number == call.number;
    if (matches && other.communicator == member.end->serial) return &other;
  }
  return nullptr;
}

// Those that made their side of the call only after the time-out. Empty where one has not made it at all.
std::vector<Arrival> late_for(const Case& job, const TimeOut& time_out, const Process& caller, const Collective& call) {
  const format::Communicator* own = caller.communicator(call.communicator);
  const dossier::Group* group = own != nullptr ? job.attempt.group_of(*own) : nullptr;
  if (group == nullptr || call.number == 0) return {};
  std::vector<Arrival> late;
  for (const Member& member : group->members) {
    const bool transfers = call.operation >= Operation::kSend;
    if (transfers ? member.end->rank != call.peer : member.end == own) continue;
    if (!transfers && member.end->collectives < call.number) return {};
    const Process& process = *member.process;
    const auto is_late = [&](format::Nanos time) {
      return job.clocks().at(process, time) + job.clocks().doubt(process, *time_out.process) > time_out.time;
    };
    // The newest records spare most ranks of a large job the reading of their history.
    const auto recent = std::find_if(process.collectives.begin(), process.collectives.end(), [&](const auto& each) {
      return !transfers && each.number == call.number && is_numbered(member, each);
    });
    const Collective* side = recent != process.collectives.end() ? &*recent : side_of(member, call, own->rank);
    if (side != nullptr && is_late(side->time) && late.size() < kMaxSuspects) late.push_back({&member, side});
  }
  return late;
}

// An earlier collective in which the late rank was itself waiting at the time-out, or null.
const Collective* held_up_in(const Case& job, const TimeOut& time_out, const Arrival& late) {
  const Process& process = *late.member->process;
  for (const Collective& call : process.collectives) {
    if (call.seq >= late.call->seq || job.clocks().at(process, call.time) >= time_out.time) break;
    const bool finished_later = call.checked != 0 && job.clocks().at(process, call.checked) > time_out.time;
    const bool long_before = job.clocks().at(process, call.time) + dossier::kSecond / 2 < time_out.time;
    if (long_before && (finished_later || !process.finished(call)) && call.state == format::CollectiveState::kLaunched)
      return &call;
  }
  return nullptr;
}

// Follows ranks that were held up to those that held them up. A circle leaves nobody.
std::vector<Arrival> causes_of(const Case& job, const TimeOut& time_out) {
  std::vector<Arrival> pending = late_for(job, time_out, *time_out.process, *time_out.call);
  std::vector<Arrival> causes;
  std::set<const Process*> seen{time_out.process};
  for (size_t next = 0; next < pending.size() && seen.size() <= kMaxSuspects; ++next) {
    const Arrival late = pending[next];
    if (!seen.insert(late.member->process).second) continue;
    if (const Collective* earlier = held_up_in(job, time_out, late)) {
      for (const Arrival& each : late_for(job, time_out, *late.member->process, *earlier)) pending.push_back(each);
    } else {
      causes.push_back(late);
    }
  }
  return causes;
}

// Where its main thread stood during the pause before that call, or null.
const format::ThreadStack* stack_before(const Process& process, const Collective& call) {
  const Collective* previous = process.collective(call.seq - 1);
  const std::vector<format::ThreadStack>& stacks = process.history().thread_stacks;
  const auto found = std::find_if(stacks.rbegin(), stacks.rend(), [&](const format::ThreadStack& stack) {
    return (stack.flags & format::kMainThread) != 0 && stack.time < call.time;
  });
  return found != stacks.rend() && (previous == nullptr || found->time >= previous->time) ? &*found : nullptr;
}

bool waited_outside_nccl(const Arrival& late) {
  const format::ThreadStack* stack = stack_before(*late.member->process, *late.call);
  return stack != nullptr && is_in_torch_distributed(*late.member->process, *stack);
}

// Whom a rank waited for in the store or in Gloo is not recorded.
void blame_nobody(const Case& job, const TimeOut& time_out, Finding& finding) {
  const std::vector<int> late = ranks(finding);
  for (const Process* process : job.attempt.processes) {
    const int rank = job.attempt.rank_of(*process);
    if (process == time_out.process || finding.candidates.size() == kMaxSuspects) continue;
    const bool is_late = std::binary_search(late.begin(), late.end(), rank);
    finding.candidates.push_back(
        {.rank = rank,
         .title = rank_phrase(rank),
         .reason = is_late ? "it was late, but had been waiting outside NCCL" : "it may have held up the late rank"});
  }
  finding.kind = Kind::kUnknown;
  finding.confidence = Confidence::kUnknown;
  finding.where.clear();
  finding.next = "find which rank came last to the call that the late rank waited at";
}

}  // namespace

void find_late_arrivals(const Case& job, Findings& findings) {
  const std::optional<TimeOut> time_out = has_explanation(findings) ? std::nullopt : first_time_out(job);
  std::vector<Arrival> causes = time_out ? causes_of(job, *time_out) : std::vector<Arrival>();
  if (!time_out || causes.empty()) return;
  const bool held_up = std::all_of(causes.begin(), causes.end(), waited_outside_nccl);
  if (!held_up) std::erase_if(causes, waited_outside_nccl);
  const auto& [member, call] = causes.front();
  const Process& process = *member->process;
  const int64_t lateness = std::max<int64_t>(job.clocks().at(process, call->time) - time_out->time, 0);
  Finding finding{
      .kind = Kind::kRankStalled,
      .standing = Standing::kAbsence,
      .when = process.wall(call->time) - lateness,
      .summary = fmt::format("{} called {} only {} after {} had timed out",
                             causes.size() == 1 && !held_up ? "it" : rank_phrase(member->rank), collective_name(*call),
                             duration_phrase(lateness), rank_phrase(job.attempt.rank_of(*time_out->process))),
      .next = "find what kept it so long; if that work is meant to take this long, raise the time-out"};
  for (const Arrival& each : causes) finding.where.push_back(place_of(*each.member));
  const format::ThreadStack* stack = stack_before(process, *call);
  if (stack != nullptr) finding.site = site_of(job, process, stack->site);
  finding.evidence.push_back({"waited at", stack != nullptr ? site_line(job, process, stack->site) : "not observed"});
  finding.evidence.push_back({"late call", site_line(job, process, call->site)});
  finding.identity = site_identity(finding.site);
  if (held_up) blame_nobody(job, *time_out, finding);
  findings.push_back(std::move(finding));
}

}  // namespace ncclguard::diagnosis
