// Ranks that disagree on what to call, or on the order.
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

constexpr const char* kNoMajority = "no side has a majority";

// "rank 3: all-reduce of 8 float32 (sum), at train.py:88 in step"
std::string call_line(const Job& job, const Side& side, const Collective* call) {
  if (call == nullptr) return ranks_phrase(side) + ": its call is no longer recorded";
  return fmt::format("{}: {}, at {}", ranks_phrase(side), collective_signature(*call),
                     site_line(job, *side.front().process, call->site));
}

void add_side(const Job& job, const Side& side, const Collective* call, const char* reason, Description& out) {
  Candidate& candidate = out.candidates.emplace_back(Candidate{side.front().rank, ranks_phrase(side), reason});
  if (call == nullptr) return;
  candidate.site = job.site(*side.front().process, call->site);
  candidate.details = collective_details(*call);
}

void note_slip(const Job& job, const Slip& slip, Description& out) {
  out.line(
      "start",
      fmt::format("likely {}, which completed but paired {} at {} with {} at {}", collective_name(*slip.extra_call),
                  rank_phrase(slip.behind.rank), site_phrase(job.site(*slip.behind.process, slip.extra_call->site)),
                  rank_phrase(slip.ahead.rank), site_phrase(job.site(*slip.ahead.process, slip.partner->site))));
  out.add({{"wrong_pairing", slip.extra_call->number}});
}

// PyTorch makes its all-to-all from one group with a send and a receive for every rank.
std::string group_name(const Party& party) {
  const auto size = ranges::count(party.process->collectives, party.call->group, &Collective::group);
  if (!is_transfer(*party.call) || size == 1) return collective_name(*party.call);
  return size >= 2 * int64_t{party.comm->size} ? "an all-to-all" : "a group of sends and receives";
}

}  // namespace

void describe(const Job& job, const CollectiveMismatch& found, Description& out) {
  constexpr size_t kMostSides = 3;
  const std::string which = fmt::format("collective {} of a communicator of {}", found.number, found.group->size);
  const bool recorded = !found.differs_in.empty();
  out.summary = recorded ? fmt::format("the ranks disagree on the {} of {}", found.differs_in, which)
                         : fmt::format("the ranks' calls diverged before {}, further back than the records go", which);
  out.next = "make every rank call the same collectives in the same order, with the same count and type";
  for (size_t index = std::min(found.sides.size(), kMostSides); index-- > 0;) {
    const Side& side = found.sides[index];
    const Collective* call = recorded ? numbered(side.front(), found.number) : nullptr;
    if (recorded) out.line(out.lines.empty() ? "calls" : "", call_line(job, side, call));
    if (found.where.empty()) add_side(job, side, call, kNoMajority, out);
  }
  if (!recorded) return;
  name_collective(*found.call, out);
  out.add({{"differs_in", found.differs_in}});
  if (found.slip) note_slip(job, *found.slip, out);
  if (!found.where.empty()) note_failed_allocation(job, found.where.front(), found.call->time, out);
}

void describe(const Job& job, const TransferMismatch& found, Description& out) {
  out.summary = fmt::format("{} of {} carries {} bytes, and {} expects {}", collective_name(*found.send.call),
                            rank_phrase(found.send.member->rank), bytes_of(*found.send.call),
                            rank_phrase(found.receive.member->rank), bytes_of(*found.receive.call));
  out.next = "make each receive ask for exactly what its send carries";
  out.add({{"differs_in", "count"}});
  for (const auto& [member, call] : {found.send, found.receive}) {
    out.line(out.lines.empty() ? "calls" : "", call_line(job, {*member}, call));
    add_side(job, {*member}, call, "either side may be the wrong one", out);
  }
}

void describe(const Job& job, const ExtraCall& found, Description& out) {
  out.summary =
      fmt::format("{} called {} of a communicator of {}, and {} did not", ranks_phrase(found.callers),
                  found.call != nullptr ? collective_name(*found.call) : fmt::format("collective {}", found.number),
                  found.group->size, ranks_phrase(found.rest));
  out.next = "a collective must be called by every rank of its group, or by none";
  const char* reason =
      found.rest_may_have_left ? "either one side has a step too many, or the other left too soon" : kNoMajority;
  for (const Side* side : {&found.callers, &found.rest}) {
    if (found.where.empty()) add_side(job, *side, nullptr, reason, out);
  }
  if (found.call != nullptr) {
    name_collective(*found.call, out);
    out.line("called", call_line(job, found.callers, found.call));
  }
  if (found.slip) note_slip(job, *found.slip, out);
  const Member& skipper = found.rest.front();
  if (found.callers.size() >= found.rest.size())
    note_failed_allocation(job, place_of(skipper), skipper.process->last_seen(), out);
}

void describe(const Job& job, const SkippedCall& found, Description& out) {
  const auto& [waiter, skipper] = std::tie(found.waiter, found.skipper);
  out.summary = fmt::format("{} skipped {} that {} made in earlier steps, and went on to {}",
                            found.where.size() == 1 ? "it" : "they", group_name(waiter),
                            found.where.size() == 1 ? "it" : "they", group_name(skipper));
  out.next = "make every rank call it in every step, also a rank that has no data for it";
  name_collective(*waiter.call, out);
  out.line("skipped", fmt::format("{}, in which {} waits, at {}", group_name(waiter), rank_phrase(waiter.rank),
                                  site_line(job, *waiter.process, waiter.site())));
  out.line("instead", call_line(job, {{skipper.process, skipper.comm, skipper.rank}}, skipper.call));
  note_failed_allocation(job, skipper.place(), skipper.call->time, out);
}

void describe(const Job& job, const StaleId& found, Description& out) {
  const Group& group = *found.group;
  const std::string whose = group.earlier_attempt != 0 && group.earlier_attempt != job.attempt.number
                                ? fmt::format("attempt {}", group.earlier_attempt)
                                : std::string("an earlier communicator");
  out.summary =
      fmt::format("{} tried to join a communicator with {}", found.where.size() == 1 ? "it" : "they",
                  found.reused ? "a stale id, that of " + whose : "another id than rank 0, perhaps a stale one");
  out.next =
      "give each attempt its own store, key or file for NCCL's id; with torchrun's c10d rendezvous, set "
      "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1";
  if (found.reused && group.earlier_attempt != 0) out.add({{"stale_id.attempt", group.earlier_attempt}});
  for (const Group* side : {&group, found.peers}) {
    if (side == nullptr) continue;
    out.line(side == &group ? "ids" : "",
             fmt::format("{} used id {:08x}", ranks_phrase(side->members), static_cast<uint32_t>(side->id)));
  }
  note_site(job, *group.members.front().process, "called", found.call, out);
}

void describe(const Job& job, const Deadlock& found, Description& out) {
  const size_t count = found.steps.size();
  out.summary = counted(count, "operation") + " wait for each other in a circle";
  out.next = "make all ranks use these in one order, or put them in one group call";
  out.add({{"cycle", found.cycle}});
  for (size_t index = 0; index < std::min(count, Deadlock::kStepsExamined); ++index) {
    const auto& [wait, ranks] = found.steps[index];
    const Party& waiter = wait->party(*ranks.front().process);
    out.line(index == 0 ? "cycle" : "",
             fmt::format("{} in {} of communicator {:08x} for {}, at {}", ranks_phrase(ranks), wait_name(*wait),
                         static_cast<uint32_t>(wait->group->id), ranks_phrase(found.steps[(index + 1) % count].ranks),
                         site_line(job, *waiter.process, waiter.site())));
  }
  if (count > Deadlock::kStepsExamined) out.line("", fmt::format("and {} more", count - Deadlock::kStepsExamined));
}

}  // namespace ncclguard::report
