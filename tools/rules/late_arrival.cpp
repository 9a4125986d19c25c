// A rank that came to a collective after a watchdog had timed out on it. The watchdog aborts some time later, and by
// then the ranks have moved on or failed, so where they stand at the end says nothing.
#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

struct TimeOut {
  const Process* process;
  const Collective* call;
  WallTime time;
};

std::optional<TimeOut> first_time_out(const Job& job) {
  std::optional<TimeOut> first;
  for (const Process* process : job.attempt.processes) {
    const Incident* abort = open_incident(*process, IncidentKind::kAbort);
    if (abort == nullptr || !is_by_watchdog(*abort) || !is_giving_up(*process, *abort)) continue;
    const TimeOut own{process, process->collective(abort->collective), job.clocks.at(*process, time_out_of(*abort))};
    if (own.call != nullptr && (!first || own.time < first->time)) first = own;
  }
  // After an error, a watchdog aborts whether or not anybody is late.
  const auto failed_before = [&](const Process* process) {
    const Incident* error = open_incident(*process, IncidentKind::kNcclError);
    return error != nullptr && (process == first->process || job.clocks.at(*process, error->time) < first->time);
  };
  return first && ranges::none_of(job.attempt.processes, failed_before) ? first : std::nullopt;
}

// The member's side of a call that the rank at `place` made, or null.
const Collective* side_of(const Member& member, const Collective& call, int place) {
  if (is_collective(call)) return numbered(member, call.number);
  for (const Collective& other : member.process->history().collectives) {
    if (other.number == call.number && answers(member, other, call, place)) return &other;
  }
  return nullptr;
}

// Those that made their side of the call only after the time-out. Empty where one has not made it at all.
std::vector<MemberCall> late_for(const Job& job, const TimeOut& time_out, const Process& caller,
                                 const Collective& call) {
  const Communicator* own = caller.communicator(call.communicator);
  const Group* group = group_of(job.attempt, caller, call.communicator);
  if (group == nullptr || call.number == 0) return {};
  std::vector<MemberCall> late;
  for (const Member& member : group->members) {
    if (is_collective(call) ? member.comm == own : member.comm->rank != call.peer) continue;
    if (is_collective(call) && member.comm->collectives < call.number) return {};
    const Collective* side = late.size() < kMaxSuspects ? side_of(member, call, own->rank) : nullptr;
    const int64_t doubt = job.clocks.doubt(*member.process, *time_out.process);
    if (side != nullptr && job.clocks.at(*member.process, side->time) + doubt > time_out.time)
      late.push_back({&member, side});
  }
  return late;
}

// An earlier collective in which the late rank was itself waiting at the time-out, or null.
const Collective* held_up_in(const Job& job, const TimeOut& time_out, const MemberCall& late) {
  const Process& process = *late.member->process;
  for (const Collective& call : process.collectives) {
    if (call.seq >= late.call->seq || job.clocks.at(process, call.time + kSecond / 2) >= time_out.time) break;
    const bool finished_later = call.checked != 0 && job.clocks.at(process, call.checked) > time_out.time;
    if ((finished_later || !process.finished(call)) && call.state == format::CollectiveState::kLaunched) return &call;
  }
  return nullptr;
}

// Follows ranks that were held up to those that held them up. A circle leaves nobody.
std::vector<MemberCall> causes_of(const Job& job, const TimeOut& time_out) {
  std::vector<MemberCall> pending = late_for(job, time_out, *time_out.process, *time_out.call);
  std::vector<MemberCall> causes;
  std::set<const Process*> seen{time_out.process};
  for (size_t next = 0; next < pending.size() && seen.size() <= kMaxSuspects; ++next) {
    const MemberCall late = pending[next];
    if (!seen.insert(late.member->process).second) continue;
    if (const Collective* earlier = held_up_in(job, time_out, late)) {
      for (const MemberCall& each : late_for(job, time_out, *late.member->process, *earlier)) pending.push_back(each);
    } else {
      causes.push_back(late);
    }
  }
  return causes;
}

// Where its main thread stood during the pause before that call, or null.
const format::ThreadStack* stack_before(const MemberCall& late) {
  const Collective* previous = late.member->process->collective(late.call->seq - 1);
  return main_stack(*late.member->process, previous != nullptr ? previous->time : 0, late.call->time);
}

bool waited_outside_nccl(const MemberCall& late) { return is_in_peer_call(*late.member->process, stack_before(late)); }

}  // namespace

std::vector<LateArrival> find_late_arrivals(const Job& job) {
  const std::optional<TimeOut> time_out = first_time_out(job);
  std::vector<MemberCall> causes = time_out ? causes_of(job, *time_out) : std::vector<MemberCall>();
  if (!time_out || causes.empty()) return {};
  const bool held_up = ranges::all_of(causes, waited_outside_nccl);
  if (!held_up) std::erase_if(causes, waited_outside_nccl);
  const auto& [member, call] = causes.front();
  const WallTime arrived = job.clocks.at(*member->process, call->time);
  LateArrival found{{.when = std::min(arrived, time_out->time)},
                    time_out->process,
                    {},
                    call,
                    std::max<int64_t>(arrived - time_out->time, 0),
                    stack_before(causes.front()),
                    held_up};
  for (const MemberCall& each : causes) found.late.push_back(place_of(*each.member));
  found.where = found.late;
  if (found.stack != nullptr) found.site = job.site(*member->process, found.stack->site);
  found.identity = site_key(found.site);
  return {found};
}

}  // namespace ncclguard::diagnosis
