#include "health/stall_watch.h"

#include <gtest/gtest.h>

#include "journal/journal.h"
#include "journal/mapping.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

using callsite::Threads;
using format::Collective;
using format::Operation;
using safe::kSecond;

constexpr int kLimit = 120;

class Stalls : public ::testing::Test {
 protected:
  void SetUp() override {
    if (journal::g_header == nullptr) {
      ASSERT_TRUE(journal::map_memory());
    }
    journal::detach();
    communicator_ =
        &(*journal::claim<format::Communicator>() = {.serial = 1, .state = format::CommunicatorState::kReady});
  }

  format::Stream& stream() {
    format::Stream& added = *journal::claim<format::Stream>();
    return added = {.id = ++streams_, .context = 1};
  }
  void submit(format::Stream& to) const {
    if (to.finished == to.tagged) to.moved = now_;
    to.tagged = ++to.submitted;
  }
  void finish(format::Stream& all_of) const {
    all_of.finished = all_of.tagged;
    all_of.moved = now_;
  }
  uint64_t collective(format::Stream& on, Operation operation = Operation::kAllReduce, uint32_t communicator = 1) {
    submit(on);
    Collective record{.time = now_,
                      .communicator = communicator,
                      .site = 7,
                      .stream = on.id,
                      .ordinal = on.tagged,
                      .operation = operation,
                      .state = format::CollectiveState::kLaunched};
    journal::append(record);
    return record.seq;
  }
  format::Thread& enter(const char* call) const {
    return *journal::claim<format::Thread>() = {.tid = 9, .call = journal::intern(call), .entered = now_};
  }

  // A tick each second, with new work finishing on `busy` before each.
  void pass(int seconds, format::Stream* busy = nullptr) {
    for (int second = 0; second < seconds; ++second) {
      now_ += kSecond;
      if (busy != nullptr) submit(*busy), finish(*busy);
      const StallWatch::Duties duties = watch_.tick(now_);
      if (duties.stall) stalls_.push_back(*duties.stall);
      if (duties.stacks) stacks_.push_back(*duties.stacks);
      recoveries_ += duties.recovered ? 1 : 0;
    }
  }

  format::Nanos now_ = kSecond;
  StallWatch watch_{kLimit * kSecond, now_};
  format::Communicator* communicator_ = nullptr;
  uint32_t streams_ = 0;
  std::vector<format::Incident> stalls_;
  std::vector<Threads> stacks_;
  int recoveries_ = 0;
};

TEST_F(Stalls, TheOldestPendingCollectiveIsRaisedOnceAndRecovers) {
  format::Stream& nccl = stream();
  collective(nccl);
  finish(nccl);
  const uint64_t oldest = collective(nccl);
  collective(nccl);
  pass(kLimit - 1);
  EXPECT_TRUE(stalls_.empty());
  pass(1);
  ASSERT_EQ(stalls_.size(), 1U);
  EXPECT_EQ(stacks_.back(), Threads::kAll);
  EXPECT_EQ(stalls_[0].collective, oldest);
  EXPECT_EQ(stalls_[0].site, 7U);
  pass(3 * kLimit, &stream());
  EXPECT_EQ(stalls_.size(), 1U);
  EXPECT_EQ(recoveries_, 0);
  finish(nccl);
  pass(2 * kLimit);
  EXPECT_EQ(recoveries_, 1);
  collective(nccl);
  pass(kLimit);
  EXPECT_EQ(stalls_.size(), 2U);
}

TEST_F(Stalls, AnIdleRankOnlyRecordsStacksEarlyAndAgain) {
  format::Stream& nccl = stream();
  for (int step = 0; step < 30; ++step) collective(nccl), finish(nccl), pass(1);
  EXPECT_TRUE(stacks_.empty());
  pass(5);
  EXPECT_EQ(stacks_, std::vector{Threads::kMainAndPython});
  pass(3 * kLimit);
  EXPECT_GT(stacks_.size(), 10U);
  EXPECT_TRUE(stalls_.empty());
}

TEST_F(Stalls, LongWaitsBesideWorkThatMovesAreNoneUntilAllStandsStill) {
  submit(stream());
  collective(stream(), Operation::kRecv);
  enter("cuStreamSynchronize");
  format::Stream& busy = stream();
  pass(3 * kLimit, &busy);
  EXPECT_TRUE(stalls_.empty());
  pass(kLimit);
  EXPECT_EQ(stalls_.size(), 1U);
  pass(1, &busy);
  EXPECT_EQ(recoveries_, 1);
}

TEST_F(Stalls, AKernelThatNeverEnds) {
  format::Stream& compute = stream();
  submit(compute);
  pass(kLimit);
  ASSERT_EQ(stalls_.size(), 1U);
  EXPECT_EQ(stalls_[0].stream, compute.id);
  EXPECT_EQ(stalls_[0].ordinal, 1U);
}

TEST_F(Stalls, AThreadInsideNccl) {
  format::Thread& thread = enter("ncclCommInitRank");
  pass(kLimit, &stream());
  ASSERT_EQ(stalls_.size(), 1U);
  EXPECT_EQ(journal::text(stalls_[0].call), "ncclCommInitRank");
  thread.call = 0;
  EXPECT_TRUE(watch_.check_recovery());
}

TEST_F(Stalls, ACollectiveThatANonBlockingCommunicatorNeverLaunches) {
  Collective record{.time = now_, .communicator = 1, .state = format::CollectiveState::kInProgress};
  journal::append(record);
  pass(kLimit);
  ASSERT_EQ(stalls_.size(), 1U);
  EXPECT_EQ(stalls_[0].collective, record.seq);
}

TEST_F(Stalls, AnAbortIsNoRecoveryButANewCommunicatorThatWorksIs) {
  format::Stream& nccl = stream();
  collective(nccl);
  pass(kLimit + 1);
  communicator_->state = format::CommunicatorState::kAborted;
  communicator_->ended = now_;
  finish(nccl);
  pass(kLimit, &stream());
  EXPECT_EQ(recoveries_, 0);
  *journal::claim<format::Communicator>() = {.serial = 2, .state = format::CommunicatorState::kReady};
  collective(nccl, Operation::kAllReduce, 2);
  finish(nccl);
  pass(1);
  EXPECT_EQ(recoveries_, 1);
}

TEST_F(Stalls, TimeForWhichTheProcessWasStoppedDoesNotCount) {
  collective(stream());
  now_ += 10 * kLimit * kSecond;
  pass(kLimit);
  EXPECT_TRUE(stalls_.empty());
  pass(1);
  EXPECT_EQ(stalls_.size(), 1U);
}

}  // namespace
}  // namespace ncclguard::health
