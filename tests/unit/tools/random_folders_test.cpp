// Holds the verdict on every job of 10,000 random folders against the cause that was planted in it.
// FOLDERS=FIRST-LAST tries other seeds, and FOLDERS=N prints all about one.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "report/report.h"
#include "support/random_folder.h"

namespace ncclguard::testing {
namespace {

using diagnosis::Kind;

struct Expected {
  std::string_view name;
  Kind kind;
  Kind or_kind = kind;
};

// By Cause.
constexpr Expected kExpected[] = {
    {"healthy", Kind::kNone},
    {"mismatch", Kind::kCollectiveMismatch},
    {"swap", Kind::kDeadlock, Kind::kCollectiveMismatch},  // until its second call, a swap is a skip
    {"skip", Kind::kCollectiveMismatch, Kind::kDeadlock},
    {"stall", Kind::kRankStalled},
    {"stall on the host", Kind::kRankStalled},
    {"early exit", Kind::kRankDied},
    {"preemption", Kind::kTerminated},
    {"kill", Kind::kRankDied},
    {"error exit", Kind::kRankDied},
    {"exception", Kind::kException},
    {"out of memory", Kind::kOutOfMemory},
    {"CUDA error", Kind::kCudaError},
    {"crash", Kind::kHostCrash},
    {"fault", Kind::kDeviceFault},
    {"broken GPU", Kind::kHardware},
    {"stale id", Kind::kCollectiveMismatch},
};

const Expected& expected(const JobPlan& plan) { return kExpected[static_cast<size_t>(plan.cause)]; }

bool has_culprit(const JobPlan& plan) { return plan.cause != Cause::kHealthy && plan.cause != Cause::kPreemption; }

// Between two ranks nothing tells whose call or order is the wrong one.
bool is_a_tie(const JobPlan& plan) {
  return plan.ranks == 2 &&
         (plan.cause == Cause::kMismatch || plan.cause == Cause::kSwap || plan.cause == Cause::kSkip);
}

// Whether a rank's file, by itself, shows that the job did not end well.
bool shows_failure(const dossier::Process& process) {
  const format::Process& self = process.self;
  const bool killed = self.ending == format::Ending::kNone && process.current && !process.live;
  const bool by_parent = self.ending == format::Ending::kSignaled && self.signal_sender == self.parent_pid;
  return !process.incidents.empty() || killed || (self.status != 0 && !by_parent);
}

// The promise that this verdict breaks, or empty.
std::string_view broken_promise(const RandomFolder& folder, size_t index, const diagnosis::Diagnosis& diagnosis) {
  const JobPlan& plan = folder.attempts[index].plan;
  const diagnosis::Ruling& verdict = diagnosis.verdict;
  const auto& processes = diagnosis.attempt->processes;
  if (plan.cause == Cause::kHealthy) return verdict.kind == Kind::kNone ? "" : "a healthy job is not `none`";
  const bool both_orders = verdict.kind == Kind::kDeadlock && is_a_tie(plan) && verdict.where.size() == 2;
  for (const auto& place : verdict.where) {
    const int rank = place.process != nullptr ? folder.owner(*place.process).rank : place.rank;
    if (!both_orders && (!has_culprit(plan) || rank != plan.culprit)) return "an innocent rank or GPU is blamed";
    if (place.rank != rank && place.rank != dossier::kNoRank) return "the culprit gets another rank's number";
  }
  if (verdict.kind == Kind::kDeviceFault && !verdict.kernel.empty() && verdict.kernel != kFaultingKernel)
    return "an innocent kernel is blamed";
  const bool is_whole = folder.attempts[index].is_whole;
  if (verdict.kind == Kind::kNone) {
    const auto shows = [&](const auto* each) { return folder.owner(*each).rank >= 0 && shows_failure(*each); };
    const bool may_miss_it = !is_whole && status(diagnosis) == diagnosis::kInconclusive;
    return may_miss_it && std::ranges::none_of(processes, shows) ? "" : "a failed job is `none`";
  }
  if (verdict.kind == Kind::kUnknown && !is_whole) return "";
  // The culprit's copy may end before its failure, and then shows only that it stayed away.
  const bool stayed_away = verdict.kind == Kind::kRankDied || verdict.kind == Kind::kRankStalled;
  if (stayed_away && plan.copied_at && has_culprit(plan)) return "";
  if (verdict.kind != expected(plan).kind && verdict.kind != expected(plan).or_kind) return "the kind is wrong";
  // A circle does not always show which of its ranks skipped a call.
  const bool may_not_show = is_a_tie(plan) || (plan.cause == Cause::kSkip && verdict.kind == Kind::kDeadlock);
  const bool must_name = is_whole && has_culprit(plan) && !may_not_show;
  return must_name && ranks_of(verdict.where) != std::vector{plan.culprit} ? "the culprit is not named" : "";
}

// Keeps the smallest example of each sort.
class Counterexamples {
 public:
  void add(uint64_t seed, const RandomFolder& folder, size_t index, std::string_view promise, const std::string& said) {
    const PlantedAttempt& planted = folder.attempts[index];
    Sort& sort = sorts_[fmt::format("{}: {}{}, read as {}", promise, expected(planted.plan).name,
                                    planted.is_whole ? "" : " in part", said.substr(0, said.find(' ')))];
    if (sort.count++ != 0 && sort.size <= folder.read.processes.size()) return;
    sort.size = folder.read.processes.size();
    sort.example = fmt::format("FOLDERS={}, {}: {}", seed, describe(planted), said);
  }

  static std::string describe(const PlantedAttempt& planted) {
    const JobPlan& plan = planted.plan;
    return fmt::format("job {}, launcher {}, {} on rank {} of {} with {} to a node{}", planted.job,
                       static_cast<int>(plan.launcher), expected(plan).name, plan.culprit, plan.ranks,
                       plan.ranks_per_node, planted.story);
  }

  void report() const {
    for (const auto& [what, sort] : sorts_) ADD_FAILURE() << sort.count << " times " << what << "\n  " << sort.example;
  }

 private:
  struct Sort {
    int count = 0;
    size_t size = 0;
    std::string example;
  };
  std::map<std::string, Sort> sorts_;
};

std::string summary_of(const diagnosis::Diagnosis& diagnosis) {
  const report::Description verdict = report::describe_verdict(diagnosis);
  return fmt::format("{} [{}] {}", name(verdict.kind), fmt::join(ranks_of(verdict.where), " "), verdict.summary);
}

std::string all_of(const diagnosis::Diagnosis& diagnosis) {
  std::string text = summary_of(diagnosis) + signature(diagnosis.verdict);
  for (const diagnosis::Ruling& it : diagnosis.findings) {
    text += fmt::format("; {} {} {} {} [{}]", static_cast<int>(it.rule), name(it.kind), static_cast<int>(it.standing),
                        signature(it), fmt::join(ranks_of(it.where), " "));
  }
  return text;
}

bool depends_on_the_order_of_rules(const diagnosis::Diagnosis& diagnosis, uint64_t seed) {
  std::vector rules(std::begin(diagnosis::kRules), std::end(diagnosis::kRules));
  std::ranges::shuffle(rules, std::mt19937_64(seed));
  return all_of(diagnosis::diagnose({*diagnosis.attempt, shared_symbolizer()}, rules)) != all_of(diagnosis);
}

void check(uint64_t seed, bool verbose, Counterexamples& found) {
  const RandomFolder folder = random_folder(seed);
  std::vector<int> times_found(folder.attempts.size());
  for (const dossier::Attempt& attempt : folder.read.attempts) {
    const size_t index = folder.owner(*attempt.processes.front()).attempt;
    const auto is_stranger = [&](const auto* each) { return folder.owner(*each).attempt != index; };
    const auto is_rank = [&](const auto* each) { return folder.owner(*each).rank != RandomFolder::kHelper; };
    const diagnosis::Diagnosis diagnosis = diagnosis::diagnose({attempt, shared_symbolizer()});
    if (verbose)
      fmt::print("{}\n{}\n", Counterexamples::describe(folder.attempts[index]),
                 report::render_text({folder.read, diagnosis}));
    const bool has_ranks = std::any_of(attempt.processes.begin(), attempt.processes.end(), is_rank);
    std::string_view promise;
    if (std::any_of(attempt.processes.begin(), attempt.processes.end(), is_stranger)) {
      promise = "two attempts are taken for one";
    } else if (!has_ranks) {
      promise = folder.attempts[index].is_whole ? "a helper is taken for a job" : "";
    } else if (times_found[index]++ != 0 && folder.attempts[index].is_whole) {
      promise = "an attempt is split";
    } else {
      promise = broken_promise(folder, index, diagnosis);
    }
    if (promise.empty() && depends_on_the_order_of_rules(diagnosis, seed)) promise = "the rules' order matters";
    if (!promise.empty()) found.add(seed, folder, index, promise, summary_of(diagnosis));
  }
  for (size_t index = 0; index < times_found.size(); ++index) {
    if (times_found[index] == 0) found.add(seed, folder, index, "an attempt is lost", "nothing");
  }
}

TEST(RandomFolders, NoVerdictIsFalseAndEveryCauseIsNamed) {
  const char* chosen = std::getenv("FOLDERS");
  const std::string seeds = chosen != nullptr ? chosen : "1-10000";
  const uint64_t first = std::stoull(seeds);
  const uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
  Counterexamples found;
  for (uint64_t seed = first; seed <= last; ++seed) check(seed, first == last, found);
  found.report();
}

}  // namespace
}  // namespace ncclguard::testing
