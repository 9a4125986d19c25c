#include <gtest/gtest.h>

#include <csignal>

#include "support/job_builder.h"

namespace ncclguard::testing {
namespace {

using diagnosis::Action;
using diagnosis::Kind;
using dossier::kSecond;

constexpr std::string_view kGlooLost = "[gloo/transport/tcp/pair.cc:544] Connection closed by peer";

JobBuilder warm_job(int ranks = 3) {
  JobBuilder job(ranks);
  for (int rank = 0; rank < ranks; ++rank) job.record_the_host(rank);
  for (int step = 0; step < 3; ++step) job.step();
  return job;
}

// The launcher then ends the others.
Judged after_rank_1_fails(JobBuilder& job) {
  job.exit(1, 1);
  job.pass(kSecond / 10);
  job.die_all_by(SIGTERM);
  return job.judge();
}

Judged raised(std::string_view type, std::string_view message, int line = 70) {
  JobBuilder job = warm_job();
  job.raise(1, type, message, line);
  return after_rank_1_fails(job);
}

std::string pin(const Judged& judged) { return std::string(name(judged.kind())) + " " + signature(judged.verdict()); }

void wait_in_gloo(JobBuilder& job, const std::set<int>& waiting, int ranks = 3) {
  job.pass(20 * kSecond);
  for (int rank = 0; rank < ranks; ++rank) {
    format::ThreadStack& stack = job.main_thread_at(rank, 60 + (waiting.contains(rank) ? 0 : 1 + rank));
    stack.since = job.now() - 15 * kSecond;
    if (waiting.contains(rank)) stack.flags |= format::kWaitsForPeers;
  }
}

TEST(Signature, OfFailuresOnTheHost) {
  EXPECT_EQ(pin(raised("ValueError", "sample 7 of /data/a is empty")), "exception 06b819e3a67d771b");
  EXPECT_EQ(pin(raised("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB.")),
            "out_of_memory 44d724a570bdff25");
  EXPECT_EQ(pin(raised("AcceleratorError", "CUDA error: invalid device ordinal")), "cuda_error 18b7729cf2ae2f71");
}

TEST(Exception, HasOneSignatureForOneBug) {
  const std::string first = pin(raised("ValueError", "sample 7 of /data/a is empty"));
  EXPECT_EQ(first, pin(raised("ValueError", "sample 912 of /mnt/b is empty")));
  EXPECT_NE(first, pin(raised("KeyError", "sample 7 of /data/a is empty")));
  EXPECT_NE(first, pin(raised("ValueError", "sample 7 of /data/a is too long")));
  EXPECT_NE(first, pin(raised("ValueError", "sample 7 of /data/a is empty", 71)));
}

TEST(Exception, AboutAnotherServerIsTheRanksOwn) {
  for (const std::string_view message : {"Read timed out. (read timeout=10)", "Connection reset by peer"}) {
    const Judged judged = raised("ConnectionError", message);
    EXPECT_EQ(judged.kind(), Kind::kException);
    EXPECT_EQ(judged.ranks(), std::vector{1});
  }
}

TEST(Exception, ThatPassesOnAFaultIsNoFinding) {
  JobBuilder job = warm_job();
  job.launch(1, "scatter", 50, false);
  job.fault(1, 700);
  job.raise(1, "AcceleratorError", "CUDA error: an illegal memory access was encountered");
  job.exit(1, 1);
  const Judged judged = job.judge();
  EXPECT_EQ(judged.kind(), Kind::kDeviceFault);
  EXPECT_EQ(judged.diagnosis.findings.size(), 1U);
}

TEST(Exception, AboutALostPeerBlamesThePeer) {
  for (const bool killed : {true, false}) {
    JobBuilder job = warm_job();
    killed ? job.kill(2) : job.exit(2, 0);
    job.pass(kSecond / 100);
    for (const int rank : {0, 1}) job.raise(rank, "RuntimeError", kGlooLost);
    job.pass(kSecond);
    for (const int rank : {0, 1}) job.exit(rank, 1);
    const Judged judged = job.judge();
    EXPECT_EQ(judged.kind(), Kind::kRankDied);
    EXPECT_EQ(judged.ranks(), std::vector{2});
  }
}

TEST(Exception, RaisedInAnswerToATimeOutIsAVictims) {
  JobBuilder job = warm_job(2);
  job.pass(60 * kSecond);
  JournalBuilder& victim = job.journal(1);
  victim.add(format::Exception{.type = victim.text("DistStoreError"),
                               .message = victim.text("wait timeout after 60000ms"),
                               .flags = format::kInChain | format::kOnlyContext});
  job.raise(1, "RuntimeError", "the checkpoint was not saved");
  victim.at<format::Exception>(1).cause = 1;
  const Judged judged = after_rank_1_fails(job);
  EXPECT_EQ(judged.kind(), Kind::kRankStalled);
  EXPECT_EQ(judged.ranks(), std::vector{0});
}

TEST(Exception, AboutATimeOutJustAfterACollectiveIsTheRanksOwn) {
  JobBuilder job = warm_job(2);
  job.call(1, JobBuilder::kWorld);
  job.raise(1, "TimeoutError", "the read timed out");
  job.exit(1, 1);
  const Judged judged = job.judge();
  EXPECT_EQ(judged.kind(), Kind::kException);
  EXPECT_EQ(judged.ranks(), std::vector{1});
}

TEST(Nan, ExplainsOnlyAnExceptionThatSpeaksOfIt) {
  for (const bool speaks : {true, false}) {
    JobBuilder job = warm_job(2);
    constexpr uint16_t kSampled = format::bit(format::Check::kNanSample);
    job.step(JobBuilder::kWorld, {.checks = kSampled});
    job.call(0, JobBuilder::kWorld, {.flags = format::kInputHasNan, .checks = kSampled});
    job.step(JobBuilder::kWorld, {.checks = kSampled}, {0});
    job.raise(1, "RuntimeError", speaks ? "the loss is NaN" : "InfiniteSampler has no length");
    const Judged judged = job.judge();
    EXPECT_EQ(judged.kind(), speaks ? Kind::kNonfiniteInput : Kind::kException);
    EXPECT_EQ(judged.ranks(), std::vector{speaks ? 0 : 1});
  }
}

TEST(Nan, InAFewAccumulatedReductionsIsAnOverflowUnderLossScaling) {
  for (const bool scales : {true, false}) {
    JobBuilder job = warm_job(2);
    if (scales) job.launch(0, "_Z28amp_update_scale_cuda_kernelPf", 50, true);
    for (int step = 0; step < 8; ++step) {
      job.step(JobBuilder::kWorld, {.flags = step < 4 ? uint16_t{0} : format::kInputHasNan,
                                    .checks = format::bit(format::Check::kNanSample)});
    }
    job.exit_all();
    EXPECT_EQ(job.judge().kind(), scales ? Kind::kNone : Kind::kNonfiniteInput);
  }
}

TEST(HostWait, EndingInAnErrorExitIsATimeOutIfAnotherRankStoodStill) {
  JobBuilder job = warm_job(2);
  wait_in_gloo(job, {1}, 2);
  const Judged judged = after_rank_1_fails(job);
  EXPECT_EQ(judged.kind(), Kind::kRankStalled);
  EXPECT_EQ(judged.ranks(), std::vector{0});
}

TEST(Exception, AfterARequestToEndIsNoCause) {
  JobBuilder job = warm_job();
  for (int rank = 0; rank < 3; ++rank) job.journal(rank).self.asked_to_end = job.now();
  job.pass(kSecond);
  for (int rank = 0; rank < 3; ++rank) {
    job.raise(rank, "RuntimeError", "preempted");
    job.exit(rank, 1);
  }
  EXPECT_EQ(job.judge().kind(), Kind::kTerminated);
}

TEST(OutOfMemory, ThatTheAllocatorRetriedIsNoFinding) {
  for (const uint32_t flags : {0U, format::kRetried}) {
    JobBuilder job = warm_job(1);
    job.journal(0).add(format::OutOfMemory{.time = job.now(), .work = 3, .bytes = 1 << 30, .flags = flags});
    job.exit(0, 1);
    EXPECT_EQ(job.judge().kind(), flags == 0 ? Kind::kOutOfMemory : Kind::kUnknown);
  }
}

TEST(HostWait, BlamesNobodyWhereSeveralRanksCouldBeAwaited) {
  JobBuilder job = warm_job();
  wait_in_gloo(job, {0});
  job.die_all_by(SIGTERM);
  const Judged judged = job.judge();
  EXPECT_EQ(judged.kind(), Kind::kUnknown);
  EXPECT_EQ(judged.verdict().candidates.size(), 2U);
}

TEST(HostWait, LeadsOnFromARankThatIsAwaitedInNccl) {
  JobBuilder job = warm_job();
  const int pair = job.group({0, 1});
  job.call(0, pair);
  wait_in_gloo(job, {1});
  job.die_all_by(SIGTERM);
  const Judged judged = job.judge();
  EXPECT_EQ(judged.kind(), Kind::kRankStalled);
  EXPECT_EQ(judged.ranks(), std::vector{2});
}

TEST(HostWait, OfALiveJobIsNoStallBeforeTheLimit) {
  JobBuilder job = warm_job();
  wait_in_gloo(job, {1, 2});
  EXPECT_EQ(job.judge().kind(), Kind::kNone);
}

TEST(Pause, LikeAnEarlierOneIsStillAPreemption) {
  JobBuilder job = warm_job();
  job.step();
  job.pass(30 * kSecond);
  job.step();
  job.step();
  wait_in_gloo(job, {1, 2});
  job.die_all_by(SIGTERM);
  const Judged judged = job.judge();
  EXPECT_EQ(judged.kind(), Kind::kTerminated);
  EXPECT_EQ(judged.verdict().action, Action::kRetry);
}

}  // namespace
}  // namespace ncclguard::testing
