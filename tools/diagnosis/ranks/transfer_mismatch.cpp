// A send and its receive that differ in size. Nothing tells which of the two is right.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using format::Operation;

struct Half {
  std::tuple<int, int, uint64_t> transfer;  // from, to, number
  const dossier::Member* member;
  const format::Collective* call;

  uint64_t bytes() const { return call->count * call->element_bytes; }
};

std::vector<Half> halves_of(const dossier::Group& group) {
  std::vector<Half> halves;
  for (const dossier::Member& member : group.members) {
    for (const format::Collective& call : member.process->collectives) {
      const bool sends = call.operation == Operation::kSend;
      if (call.communicator != member.end->serial || (!sends && call.operation != Operation::kRecv)) continue;
      if (call.number == 0 || call.element_bytes == 0 || call.state == format::CollectiveState::kDiscarded) continue;
      const int own = member.end->rank;
      halves.push_back({{sends ? own : call.peer, sends ? call.peer : own, call.number}, &member, &call});
    }
  }
  std::sort(halves.begin(), halves.end(), [](const Half& a, const Half& b) {
    return std::tie(a.transfer, a.call->operation) < std::tie(b.transfer, b.call->operation);
  });
  return halves;
}

Finding describe(const Case& job, const Half& send, const Half& receive) {
  Finding finding{.kind = Kind::kCollectiveMismatch,
                  .confidence = Confidence::kProved,
                  .standing = Standing::kOrigin,
                  .action = Action::kFixCode,
                  .when = send.member->process->wall(send.call->time),
                  .summary = fmt::format("{} of {} carries {} bytes, and {} expects {}", collective_name(*send.call),
                                         rank_phrase(send.member->rank), send.bytes(),
                                         rank_phrase(receive.member->rank), receive.bytes()),
                  .identity = "transfer",
                  .details = {{"differs_in", std::string("count")}},
                  .next = "make each receive ask for exactly what its send carries"};
  for (const Half& half : {send, receive}) {
    const dossier::Process& process = *half.member->process;
    const std::string who = rank_phrase(half.member->rank);
    finding.evidence.push_back(
        {finding.evidence.empty() ? "calls" : "", fmt::format("{}: {}, at {}", who, collective_signature(*half.call),
                                                              site_line(job, process, half.call->site))});
    finding.candidates.push_back({.rank = half.member->rank,
                                  .title = who,
                                  .reason = "either side may be the wrong one",
                                  .site = site_of(job, process, half.call->site),
                                  .details = collective_details(*half.call)});
    finding.identity += site_identity(finding.candidates.back().site);
  }
  return finding;
}

}  // namespace

void find_transfer_mismatches(const Case& job, Findings& findings) {
  for (const dossier::Group& group : job.attempt.groups) {
    const std::vector<Half> halves = halves_of(group);
    const auto send = std::adjacent_find(halves.begin(), halves.end(), [](const Half& a, const Half& b) {
      return a.transfer == b.transfer && a.call->operation != b.call->operation && a.bytes() != b.bytes();
    });
    if (send != halves.end()) return findings.push_back(describe(job, send[0], send[1]));
  }
}

}  // namespace ncclguard::diagnosis
