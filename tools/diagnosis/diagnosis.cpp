#include "diagnosis/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "diagnosis/clocks.h"
#include "diagnosis/fallback.h"
#include "diagnosis/victims.h"
#include "diagnosis/waits.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

const dossier::Process* first_process(const Finding& finding) {
  return finding.where.empty() ? nullptr : finding.where.front().process;
}

void put_in_order(const Case& job, Findings& findings) {
  for (Finding& finding : findings) {
    if (const dossier::Process* process = first_process(finding))
      finding.when = job.clocks().align(*process, finding.when);
  }
  std::stable_sort(findings.begin(), findings.end(), [](const Finding& a, const Finding& b) {
    return std::pair(a.standing, a.when) < std::pair(b.standing, b.when);
  });
}

// One bug that struck several ranks is one finding.
Findings merge_alike(Findings in_order) {
  Findings merged;
  std::map<std::pair<Standing, std::string>, size_t> first_of;
  for (Finding& finding : in_order) {
    const auto [first, added] = first_of.try_emplace({finding.standing, signature(finding)}, merged.size());
    if (added) {
      merged.push_back(std::move(finding));
      continue;
    }
    std::vector<Place>& where = merged[first->second].where;
    where.insert(where.end(), finding.where.begin(), finding.where.end());
  }
  for (Finding& finding : merged) {
    std::set<std::pair<int, const dossier::Process*>> seen;
    std::erase_if(finding.where, [&](const Place& place) { return !seen.emplace(place.rank, place.process).second; });
  }
  return merged;
}

// Another failure of the same standing on other ranks may have come first, as far as the hosts' clocks can tell.
void note_rivals(const Case& job, const Findings& findings, Finding& verdict) {
  const dossier::Process* blamed = first_process(verdict);
  for (size_t index = 1; blamed != nullptr && index < findings.size(); ++index) {
    const Finding& rival = findings[index];
    const dossier::Process* process = first_process(rival);
    if (rival.standing != verdict.standing) break;
    if (process == nullptr || rival.when - verdict.when >= job.clocks().doubt(*blamed, *process)) continue;
    verdict.confidence = std::max(verdict.confidence, Confidence::kLikely);
    verdict.candidates.push_back({.rank = rival.where.front().rank,
                                  .title = fmt::format("{} on {}", name(rival.kind), ranks_phrase(ranks(rival))),
                                  .reason = "it came too close in time for the hosts' clocks to tell which was first",
                                  .kernel = rival.kernel,
                                  .stream = rival.stream,
                                  .site = rival.site});
    return;
  }
}

bool is_complete(const dossier::Attempt& attempt) {
  return attempt.missing_ranks.empty() &&
         std::all_of(attempt.processes.begin(), attempt.processes.end(),
                     [](const dossier::Process* process) { return process->damage.empty(); });
}

}  // namespace

const Clocks& Case::clocks() const {
  if (!known_clocks) known_clocks = std::make_shared<Clocks>(attempt);
  return *known_clocks;
}

const Waits& Case::waits() const {
  if (!known_waits) known_waits = std::make_shared<Waits>(find_waits(attempt, clocks()));
  return *known_waits;
}

Diagnosis diagnose(const Case& job) {
  Findings findings;
#define RULE(function) function(job, findings);
#include "diagnosis/rules.def"
#undef RULE
  put_in_order(job, findings);
  Diagnosis diagnosis{&job.attempt, {}, merge_alike(std::move(findings)), is_complete(job.attempt)};
  if (!diagnosis.findings.empty() && diagnosis.findings.front().standing < Standing::kSymptom) {
    diagnosis.verdict = diagnosis.findings.front();
    note_rivals(job, diagnosis.findings, diagnosis.verdict);
    if (diagnosis.verdict.kind != Kind::kTerminated) note_victims(job, diagnosis.verdict);
  } else {
    diagnosis.verdict = fallback_verdict(job, diagnosis.findings, diagnosis.complete);
  }
  std::sort(diagnosis.verdict.where.begin(), diagnosis.verdict.where.end(),
            [](const Place& a, const Place& b) { return a.rank < b.rank; });
  return diagnosis;
}

Status status(const Diagnosis& diagnosis) {
  if (diagnosis.verdict.kind == Kind::kNone) return diagnosis.complete ? kNothingFound : kInconclusive;
  return diagnosis.verdict.kind == Kind::kUnknown ? kInconclusive : kFound;
}

}  // namespace ncclguard::diagnosis
