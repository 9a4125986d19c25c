// Ranks that called different things as the same collective. The majority is taken to be right; a tie blames nobody.
#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fate.h"
#include "diagnosis/ranks/pairing.h"
#include "diagnosis/ranks/votes.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Member;
using format::Collective;

constexpr size_t kMostSidesShown = 3;
constexpr size_t kMostFindings = 8;

// Broadcasts and their like only move bytes, so their types may differ.
std::string difference(const Collective& a, const Collective& b) {
  if (a.operation != b.operation) return "operation";
  const bool reduces = a.reduction != format::kNoReduction;
  if (reduces ? a.count != b.count : a.count * a.element_bytes != b.count * b.element_bytes) {
    return a.count != b.count ? "count" : "type";
  }
  if (reduces && a.datatype != b.datatype) return "type";
  if (a.reduction != b.reduction) return "reduction";
  return a.peer != b.peer ? "root" : "";
}

// The whole rings of two ranks may reach further back than the newest records of all did.
uint64_t first_difference(const Member& a, const Member& b, uint64_t known) {
  std::unordered_map<uint64_t, uint64_t> hashes;
  for (const Collective& call : a.process->history().collectives) {
    if (is_numbered(a, call)) hashes[call.number] = call.hash;
  }
  for (const Collective& call : b.process->history().collectives) {
    const auto other = is_numbered(b, call) ? hashes.find(call.number) : hashes.end();
    if (other != hashes.end() && other->second != call.hash) return call.number;
  }
  return known;
}

// Whether `member` went on to its next step after a failed allocation, while `other` still repeated the last one.
bool skipped_a_step(const Member& member, const Member& other, uint64_t number) {
  const Collective* own = numbered(member, number);
  const Collective* before = numbered(member, number - 1);
  const Collective* theirs = numbered(other, number);
  if (own == nullptr || before == nullptr || theirs == nullptr || !difference(*before, *theirs).empty()) return false;
  return failed_allocation(*member.process, own->time) != nullptr &&
         failed_allocation(*other.process, theirs->time) == nullptr;
}

Side at_fault(const std::vector<Side>& sides, uint64_t number) {
  Side blamed;
  if (sides[0].size() > sides[1].size()) {
    for (size_t index = 1; index < sides.size(); ++index)
      blamed.insert(blamed.end(), sides[index].begin(), sides[index].end());
  } else if (sides.size() == 2 && sides[0].size() == 1) {
    if (skipped_a_step(*sides[0][0], *sides[1][0], number)) return sides[0];
    if (skipped_a_step(*sides[1][0], *sides[0][0], number)) return sides[1];
  }
  return blamed;
}

void add_side(const Case& job, const Side& side, uint64_t number, bool as_candidate, Finding& finding) {
  const Member& member = *side.front();
  std::vector<int> ranks;
  for (const Member* each : side) ranks.push_back(each->rank);
  const Collective* call = numbered(member, number);
  const std::string what = call != nullptr ? collective_signature(*call) : "its call is no longer recorded";
  const std::string where = call != nullptr ? ", at " + site_line(job, *member.process, call->site) : "";
  const bool first = finding.evidence.empty();
  finding.evidence.push_back({first ? "calls" : "", fmt::format("{}: {}{}", ranks_phrase(ranks), what, where)});
  if (!as_candidate) return;
  Candidate candidate{.rank = member.rank, .title = ranks_phrase(ranks), .reason = "no side has a majority"};
  if (call != nullptr) {
    candidate.site = site_of(job, *member.process, call->site);
    candidate.details = collective_details(*call);
  }
  finding.candidates.push_back(std::move(candidate));
}

Finding describe(const Case& job, const dossier::Group& group, const Disagreement& found) {
  const std::vector<Side>& sides = found.sides;
  const Member& odd = *sides[1].front();
  const Member& usual = *sides[0].front();
  const uint64_t number = first_difference(odd, usual, found.first);
  const Side blamed = at_fault(sides, number);
  const Member& shown = blamed.empty() ? odd : *blamed.front();
  const Collective* call = numbered(shown, number);
  const Collective* other = numbered(&shown == &odd ? usual : odd, number);
  const std::string what = call != nullptr && other != nullptr ? difference(*call, *other) : "";
  const bool clear = blamed.empty() ? group.whole() : static_cast<int>(sides[0].size()) * 2 > group.size;
  Finding finding{.kind = Kind::kCollectiveMismatch,
                  .confidence = clear ? Confidence::kProved : Confidence::kLikely,
                  .standing = Standing::kOrigin,
                  .action = Action::kFixCode,
                  .when = shown.process->wall(call != nullptr ? call->time : shown.end->created),
                  .identity = what,
                  .next = "make every rank call the same collectives in the same order, with the same count and type"};
  finding.summary = what.empty() ? fmt::format(
                                       "the ranks' calls diverged before collective {} of a communicator of {}, "
                                       "further back than the records go",
                                       number, group.size)
                                 : fmt::format("the ranks disagree on the {} of collective {} of a communicator of {}",
                                               what, number, group.size);
  for (const Member* member : blamed) finding.where.push_back(place_of(*member));
  for (size_t index = std::min(sides.size(), kMostSidesShown); index-- > 0 && !what.empty();) {
    add_side(job, sides[index], number, blamed.empty(), finding);
  }
  if (what.empty()) {
    for (size_t index = 0; blamed.empty() && index < std::min(sides.size(), kMostSidesShown); ++index) {
      const int rank = sides[index].front()->rank;
      finding.candidates.push_back({.rank = rank, .title = rank_phrase(rank), .reason = "no side has a majority"});
    }
    return finding;
  }
  finding.details = collective_details(*call);
  finding.details.push_back({"differs_in", what});
  const std::optional<SourceSite> site = site_of(job, *shown.process, call->site);
  const std::string here = site_identity(site);
  const std::string there = site_identity(site_of(job, *(&shown == &odd ? usual : odd).process, other->site));
  finding.identity += std::min(here, there) + std::max(here, there);
  if (!blamed.empty() || here == there) finding.site = site;
  std::optional<Slip> slip = find_slip(odd, usual, number);
  if (!slip) slip = find_slip(usual, odd, number);
  if (slip) note_slip(job, *slip, finding);
  if (!blamed.empty()) note_failed_allocation(job, place_of(shown), call->time, finding);
  return finding;
}

}  // namespace

void find_collective_mismatches(const Case& job, Findings& findings) {
  size_t count = 0;
  for (const dossier::Group& group : job.attempt.groups) {
    const std::optional<Disagreement> found = find_disagreement(group);
    if (!found) continue;
    Finding& finding = findings.emplace_back(describe(job, group, *found));
    const bool worked_past = std::all_of(group.members.begin(), group.members.end(), [](const Member& member) {
      return member.end->state == format::CommunicatorState::kAborted && left_behind(*member.process, *member.end);
    });
    if (worked_past) finding.standing = Standing::kRecovered;
    if (++count == kMostFindings) break;
  }
}

}  // namespace ncclguard::diagnosis
