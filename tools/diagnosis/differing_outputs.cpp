// A collective whose result differs between ranks that must share it.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "diagnosis/digests.h"
#include "diagnosis/meanwhile.h"
#include "diagnosis/rule.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

constexpr size_t kMostFindings = 4;

struct Suspect {
  Output output;
  Launches meanwhile;
  bool odd = false;    // its result is not the majority's
  bool wrote = false;  // one of its copies or memsets wrote the buffer meanwhile

  Place place() const { return {output.member->rank, output.member->process, output.member->end->context}; }
};

// The ranks that share each result, the rarest result first.
std::vector<std::vector<Output>> by_result(const std::vector<Output>& outputs) {
  std::map<uint64_t, std::vector<Output>> by_digest;
  for (const Output& output : outputs) by_digest[output.call->digest].push_back(output);
  std::vector<std::vector<Output>> sides;
  sides.reserve(by_digest.size());
  for (auto& [digest, side] : by_digest) sides.push_back(std::move(side));
  std::stable_sort(sides.begin(), sides.end(), [](const auto& a, const auto& b) { return a.size() < b.size(); });
  return sides;
}

std::vector<Suspect> suspects_of(const std::vector<std::vector<Output>>& sides, int group_size) {
  const bool has_majority = static_cast<int>(sides.back().size()) * 2 > group_size;
  std::vector<Suspect> suspects;
  for (const std::vector<Output>& side : sides) {
    for (const Output& output : side) {
      if (suspects.size() == kMaxSuspects) return suspects;
      const format::Collective& call = *output.call;
      Suspect suspect{output, launches_meanwhile(*output.member->process, call, call.checked, call.output)};
      suspect.odd = has_majority && &side != &sides.back();
      suspect.wrote = !suspect.meanwhile.empty() && writes_buffer(*suspect.meanwhile.front(), call, call.output);
      suspects.push_back(std::move(suspect));
    }
  }
  return suspects;
}

// Damage spreads along the ring, so an odd result alone does not point at its own rank where others were busy too.
std::vector<const Suspect*> blame(const std::vector<Suspect>& suspects, bool saw_all) {
  const auto those = [&](auto&& test) {
    std::vector<const Suspect*> found;
    for (const Suspect& suspect : suspects) {
      if (test(suspect)) found.push_back(&suspect);
    }
    return found;
  };
  if (auto writers = those([](const Suspect& s) { return s.wrote; }); !writers.empty()) return writers;
  auto busy = those([](const Suspect& s) { return !s.meanwhile.empty(); });
  if (busy.size() == 1 && saw_all) return busy;
  auto odd = those([&](const Suspect& s) { return s.odd && (busy.empty() || !s.meanwhile.empty()); });
  return odd.size() == 1 ? odd : std::vector<const Suspect*>();
}

std::string sides_phrase(const std::vector<std::vector<Output>>& sides) {
  constexpr size_t kMostSides = 3;
  std::string phrase;
  for (size_t index = 0; index < std::min(sides.size(), kMostSides); ++index) {
    std::vector<int> ranks;
    for (const Output& output : sides[index]) ranks.push_back(output.member->rank);
    phrase += (index == 0 ? "" : " | ") + ranks_phrase(ranks);
  }
  return fmt::format("{} different ones: {}{}", sides.size(), phrase, sides.size() > kMostSides ? " | ..." : "");
}

Finding describe(const Case& job, const Comparison& comparison) {
  const auto sides = by_result(outputs_of(*comparison.group, comparison.first_difference));
  const std::vector<Suspect> suspects = suspects_of(sides, comparison.group->size);
  const auto blamed = blame(suspects, static_cast<int>(suspects.size()) == comparison.group->size);
  const Suspect& shown = blamed.empty() ? suspects.front() : *blamed.front();
  const dossier::Process& process = *shown.output.member->process;
  const format::Collective& call = *shown.output.call;
  Finding finding{.kind = Kind::kBufferCorruption,
                  .confidence = shown.wrote ? Confidence::kProved : Confidence::kLikely,
                  .standing = Standing::kWrongResult,
                  .action = shown.wrote ? Action::kFixCode : Action::kInvestigate,
                  .when = process.wall(call.time),
                  .summary = fmt::format("{} gave the ranks different results", collective_name(call)),
                  .site = site_of(job, process, call.site),
                  .details = {{"breach.check", std::string("outputs_differ")}},
                  .next =
                      "wait for the operation before its buffer is written; NCCLGUARD_CANARY=strict names the "
                      "rank that writes it, and if none does, suspect the transport"};
  finding.identity = "outputs_differ" + site_identity(finding.site);
  note_collective(process, call, finding);
  finding.evidence.push_back({"called", site_line(job, process, call.site)});
  finding.evidence.push_back({"results", sides_phrase(sides)});
  finding.evidence.push_back(
      {"compared", fmt::format("{} of this kind agreed, {} differed", comparison.agreed, comparison.differed)});
  for (const Suspect* suspect : blamed) finding.where.push_back(suspect->place());
  for (const Suspect& suspect : suspects) {
    if (!blamed.empty() && &suspect != &shown) continue;
    add_launches(job, suspect.place(), suspect.meanwhile,
                 fmt::format("it ran meanwhile on {}, with nothing to order it", rank_phrase(suspect.place().rank)),
                 finding);
  }
  return finding;
}

}  // namespace

void find_differing_outputs(const Case& job, Findings& findings) {
  size_t found = 0;
  for (const Comparison& comparison : compare_digests(job.attempt)) {
    if (!comparison.comparable() || comparison.differed == 0 || found++ >= kMostFindings) continue;
    findings.push_back(describe(job, comparison));
  }
}

}  // namespace ncclguard::diagnosis
