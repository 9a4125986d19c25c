#include "verdict/verdict.h"

#include <fmt/format.h>

#include "ncclguard/fnv1a.h"
#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

// The questions that a row of the table may ask about the rows above it.
struct Above {
  const Job& job;
  std::span<const Ruling> rulings;

  bool has(Rule rule) const {
    return ranges::any_of(rulings, [&](auto& it) { return it.rule == rule && it.standing != Standing::kDropped; });
  }
  bool has(Standing standing) const { return ranges::count(rulings, standing, &Ruling::standing) != 0; }
  // Whether a process failed by itself, or what made it fail is known.
  bool has_a_cause() const { return has(Standing::kHardware) || has(Standing::kOrigin) || has(Standing::kFailure); }
  // Whether it is known why ranks would wait or end. A job runs on with damaged buffers.
  bool explains() const {
    return has_a_cause() || has(Standing::kLink) || has(Standing::kAbsence) || has(Standing::kEnded) ||
           has(Rule::find_late_arrivals);
  }
  bool has_a_cause_before(const Departure& departure) const {
    return ranges::any_of(rulings, [&](const Ruling& it) {
      const Process& process = *(it.where.empty() ? job.attempt.processes.front() : it.where.front().process);
      return it.standing <= Standing::kFailure && !clearly_before(job, departure, process, it.when);
    });
  }
  bool says_why_it_ended(const Process& process) const {
    return ranges::any_of(job.host_failures(),
                          [&](const HostFailure& it) { return it.process == &process && it.echo == Echo::kNone; });
  }
  bool blames_the_gpu_of(const Fault& fault) const {
    return has(Rule::find_broken_gpus) && job.gpu_errors().of(*fault.context.process) != nullptr;
  }
  // Whether the fault is in a kernel that gave up waiting for a peer.
  bool was_waiting(const Fault& fault) const {
    return ranges::any_of(rulings, [&](const Ruling& it) {
      if (it.rule != Rule::find_peer_traps) return false;
      const auto& peer = static_cast<const LatePeer&>(*it.evidence);
      return peer.trap == fault.context.code &&
             ranges::count(fault.attribution.candidates, peer.waiting.name, &Suspect::name) != 0;
    });
  }
};

void run(Rule rule, const Job& job, std::vector<Ruling>& rulings) {
  const auto keep = [&]<class Found>(const std::vector<Found>& all, Kind kind, Standing standing) {
    for (const Found& found : all) rulings.push_back({found, rule, kind, standing, std::make_shared<Found>(found)});
  };
  switch (rule) {
#define RULE(rule, kind, standing, exceptions) \
  case Rule::rule:                             \
    return keep(rule(job), Kind::kind, Standing::standing);
#include "verdict/table.def"
  }
}

Standing standing_of(const Ruling& ruling, const Job& job, const Above& above) {
  switch (ruling.rule) {
#define IF(condition, standing) \
  if (condition) return Standing::standing;
#define RULE(rule, kind, standing, exceptions)                                                               \
  case Rule::rule: {                                                                                         \
    [[maybe_unused]] const auto& it = static_cast<const decltype(rule(job))::value_type&>(*ruling.evidence); \
    exceptions break;                                                                                        \
  }
#include "verdict/table.def"
#undef IF
  }
  return ruling.standing;
}

void blame_nobody(Ruling& ruling) {
  ruling.kind = Kind::kUnknown;
  ruling.confidence = Confidence::kUnknown;
  ruling.action = Action::kInvestigate;
  ruling.where.clear();
}

void weigh_all(const Job& job, std::vector<Ruling>& rulings) {
  ranges::stable_sort(rulings, {}, &Ruling::rule);
  for (Ruling& ruling : rulings) {
    const auto row = ranges::lower_bound(rulings, ruling.rule, {}, &Ruling::rule);
    ruling.standing = standing_of(ruling, job, {job, {rulings.begin(), row}});
    if (ruling.standing == Standing::kSymptom) ruling.action = Action::kInvestigate;
    if (ruling.standing == Standing::kUndecided || ruling.kind == Kind::kUnknown) blame_nobody(ruling);
  }
  ranges::stable_sort(rulings, {}, [](const Ruling& it) { return std::pair(it.standing, it.when); });
}

// One bug that struck several ranks is one finding.
std::vector<Ruling> merge_alike(const std::vector<Ruling>& in_order) {
  std::vector<Ruling> merged;
  std::map<std::pair<Standing, std::string>, size_t> first_of;
  std::set<std::tuple<size_t, int, const Process*>> listed;
  for (const Ruling& ruling : in_order) {
    const auto [first, added] = first_of.try_emplace({ruling.standing, signature(ruling)}, merged.size());
    if (added) merged.emplace_back(ruling).where.clear();
    for (const Place& place : ruling.where) {
      if (listed.emplace(first->second, place.rank, place.process).second) merged[first->second].where.push_back(place);
    }
  }
  return merged;
}

}  // namespace

std::string signature(const Ruling& ruling) {
  return fmt::format("{:016x}", fnv1a(fmt::format("{}\n{}", name(ruling.kind), ruling.identity)));
}

Diagnosis diagnose(const Job& job, std::span<const Rule> rules) {
  Diagnosis found{&job.attempt, std::make_shared<Job>(job)};
  for (const Rule rule : rules) run(rule, *found.job, found.findings);
  weigh_all(*found.job, found.findings);
  found.findings = merge_alike(found.findings);
  Ruling& verdict = found.verdict = found.findings.at(0);
  if (verdict.standing == Standing::kSymptom) {
    static_cast<Finding&>(verdict) = {.identity = verdict.identity};
    blame_nobody(verdict);
  }
  for (const Ruling& other : std::span(found.findings).subspan(1)) {
    if (found.rival || other.standing != verdict.standing || verdict.where.empty() || other.where.empty()) continue;
    if (other.when - verdict.when < job.clocks.doubt(*verdict.where[0].process, *other.where[0].process))
      found.rival = other;
  }
  if (found.rival) verdict.confidence = std::max(verdict.confidence, Confidence::kLikely);
  ranges::stable_sort(verdict.where, {}, &Place::rank);
  std::erase_if(found.findings,
                [](auto& it) { return it.standing == Standing::kDefault || it.standing == Standing::kDropped; });
  return found;
}

Status status(const Diagnosis& diagnosis) {
  const Ruling& verdict = diagnosis.verdict;
  if (verdict.kind == Kind::kNone) return verdict.confidence == Confidence::kUnknown ? kInconclusive : kNothingFound;
  return verdict.kind == Kind::kUnknown ? kInconclusive : kFound;
}

}  // namespace ncclguard::diagnosis
