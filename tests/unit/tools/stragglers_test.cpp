#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "rules/rules.h"
#include "support/job_builder.h"
#include "support/parallel_job.h"

namespace ncclguard::testing {
namespace {

using diagnosis::Kind;
using diagnosis::Straggler;
using ::testing::HasSubstr;

struct Look {
  explicit Look(std::vector<dossier::Process> processes) : judged(judge(std::move(processes))) {
    for (const diagnosis::Ruling& finding : judged.diagnosis.findings) {
      EXPECT_EQ(finding.kind, Kind::kStraggler);
      for (const int rank : ranks_of(finding.where)) slow.push_back(rank);
    }
    EXPECT_EQ(status(judged.diagnosis), diagnosis::kNothingFound);
  }
  const Straggler& first() const { return static_cast<const Straggler&>(*judged.diagnosis.findings.at(0).evidence); }

  Judged judged;
  std::vector<int> slow;
};

std::vector<dossier::Process> after(int steps, const Workload& work) {
  ParallelJob job(work, 1);
  job.run_until(steps);
  return job.load();
}

// STRAGGLER_SEED moves the 500 seeds of each test.
uint64_t first_seed() {
  const char* chosen = std::getenv("STRAGGLER_SEED");
  return chosen != nullptr ? std::stoull(chosen) : 1;
}
constexpr int kJobs = 500;

TEST(RandomStragglers, ARankThatIsATenthSlowerIsNamedWithinThirtySteps) {
  int named = 0;
  int placed = 0;
  int dated = 0;
  for (uint64_t seed = first_seed(); seed < first_seed() + kJobs; ++seed) {
    Dice dice(seed);
    Workload work = random_workload(dice);
    work.slow_rank = dice.between(0, work.ranks() - 1);
    work.slow_on_host = dice.one_in(2);
    // A stage that has no twin and is slow from the start is just a heavier stage.
    work.slow_from = work.replicas * work.shards > 1 && dice.one_in(3) ? 1 : dice.between(20, 120);
    ParallelJob job(work, seed);
    job.run_until(work.slow_from + 29);
    const Look look(job.load());
    if (look.slow.empty()) {
      fmt::print("missed, seed {}: {}\n", seed, work.describe());
      continue;
    }
    ASSERT_EQ(look.slow, std::vector{work.slow_rank}) << "seed " << seed << ": " << work.describe();
    ++named;
    placed += look.first().on_host == work.slow_on_host ? 1 : 0;
    const bool from_start = look.first().since == Straggler::Since::kTheStart;
    dated += std::abs((from_start ? 1 : static_cast<int>(look.first().first_step)) - work.slow_from) <= 5 ? 1 : 0;
  }
  fmt::print("of {} stragglers: {} named, {} with host or GPU right, {} dated within five steps\n", kJobs, named,
             placed, dated);
  EXPECT_GE(named, kJobs * 99 / 100);
  EXPECT_GE(placed, named * 99 / 100);
  EXPECT_GE(dated, named * 95 / 100);
}

TEST(RandomStragglers, NoRankOfAHealthyJobIsNamed) {
  for (uint64_t seed = first_seed(); seed < first_seed() + kJobs; ++seed) {
    Dice dice(~seed);
    Workload work = random_workload(dice);
    if (dice.one_in(2)) work.imbalance = dice.uniform(0.02, 0.25);
    if (dice.one_in(4)) work.logs_every = dice.between(2, 4);
    ParallelJob job(work, seed);
    for (const int step : {25, 30, 60, 90, 120}) {
      job.run_until(step);
      const Look look(job.load());
      EXPECT_EQ(look.slow, std::vector<int>()) << "seed " << seed << ", step " << step << ": " << work.describe();
      EXPECT_EQ(diagnosis::pace_of(*look.judged.diagnosis.attempt).steps, static_cast<uint64_t>(step))
          << "seed " << seed;
    }
  }
}

TEST(Straggler, CostsWhatTheJobWouldGainWithoutIt) {
  Workload work{.replicas = 8, .jitter = 0.02};
  const auto time_taken = [&] { return static_cast<double>(after(60, work).front().self.alive - dossier::kSecond); };
  const double healthy = time_taken();
  work.slow_rank = 5;
  work.slowness = 0.3;
  const Look look(after(60, work));
  EXPECT_NEAR(look.first().lost_share, 1 - healthy / time_taken(), 0.02);
  EXPECT_NEAR(look.first().late, 0.3 * (work.compute + work.loading) * 1e6, 10'000);
  EXPECT_THAT(look.judged.said(), HasSubstr("slower on the GPU, from the start"));
}

TEST(Straggler, StandsOutAmongUnevenBatchesIfItIsMuchSlower) {
  EXPECT_EQ(Look(after(40, {.replicas = 16, .imbalance = 0.15, .slow_rank = 3, .slowness = 0.4})).slow, std::vector{3});
}

TEST(Straggler, IsNamedAndNotTheShardsThatItHoldsUp) {
  EXPECT_EQ(Look(after(40, {.replicas = 2, .stages = 2, .shards = 4, .micro_batches = 4, .slow_rank = 9})).slow,
            std::vector{9});
}

TEST(Straggler, LongAgoIsDatedRoughly) {
  const Look look(after(3000, {.slow_rank = 2, .slow_from = 2000}));
  EXPECT_THAT(look.judged.said(), HasSubstr("since about step 2021"));
}

TEST(Straggler, ThatHasRecoveredIsNone) {
  std::vector<dossier::Process> recovered = after(100, {.slow_rank = 2});
  const std::vector<dossier::Process> healthy = after(100, {});
  for (size_t rank = 0; rank < healthy.size(); ++rank)
    std::copy_n(healthy[rank].steps.rbegin(), 30, recovered[rank].steps.rbegin());
  EXPECT_EQ(Look(std::move(recovered)).slow, std::vector<int>());
}

TEST(Straggler, AmongShortStepsMustLastForSeconds) {
  const Workload work{
      .compute = 0.01, .loading = 0.001, .transfers = 0.001, .slow_rank = 1, .slow_from = 2000, .slowness = 0.5};
  EXPECT_EQ(Look(after(2040, work)).slow, std::vector<int>());
  EXPECT_EQ(Look(after(2400, work)).slow, std::vector{1});
}

// Where hosts launch as fast as they can and never wait, the queues of all but the slowest fill up.
TEST(Straggler, IsNoneWhereTheOtherHostsCouldNotGoFaster) {
  std::vector<dossier::Process> all = after(40, {.slow_rank = 1, .slowness = 1, .slow_on_host = true});
  for (dossier::Process& process : all) {
    for (format::Step& step : process.steps) step.spare = step.length / 100;
  }
  EXPECT_EQ(Look(std::move(all)).slow, std::vector<int>());
}

TEST(Straggler, IsFoundInRecordsOfDifferentAges) {
  const Workload work{.slow_rank = 3};
  std::vector<dossier::Process> all = after(400, work);
  all[0].steps = after(310, work)[0].steps;
  all[3].steps = after(355, work)[3].steps;
  EXPECT_EQ(Look(std::move(all)).slow, std::vector{3});
}

TEST(Straggler, HasOneSignatureOnAnyRank) {
  const auto pin = [](int rank, bool on_host) {
    return signature(Look(after(40, {.slow_rank = rank, .slow_on_host = on_host})).judged.diagnosis.findings.at(0));
  };
  EXPECT_EQ(pin(1, false), "86eab07484802538");
  EXPECT_EQ(pin(2, false), pin(1, false));
  EXPECT_EQ(pin(1, true), "fb443b26e3e5c9ac");
}

}  // namespace
}  // namespace ncclguard::testing
