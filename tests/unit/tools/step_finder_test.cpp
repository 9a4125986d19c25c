#include "ncclguard/step_finder.h"

#include <gtest/gtest.h>

#include "support/dice.h"

namespace ncclguard::testing {
namespace {

using format::Operation;

constexpr uint64_t kLarge = 1 << 20;

class Steps : public ::testing::Test {
 protected:
  void call(format::Site site, uint64_t count = kLarge, Operation operation = Operation::kAllReduce) {
    const bool reduces = operation == Operation::kAllReduce || operation == Operation::kReduceScatter;
    const auto boundary = finder.add({.time = now_ += kMillisecond,
                                      .count = count,
                                      .communicator = communicator,
                                      .reduction = reduces ? 0 : format::kNoReduction,
                                      .site = site,
                                      .operation = operation,
                                      .element_bytes = 4});
    if (boundary) step = boundary->step;
  }
  void repeat(int times, const std::function<void()>& body) {
    for (int count = 0; count < times; ++count) body();
  }
  void buckets() {
    for (const uint64_t size : {1, 25, 25, 25, 25, 25, 7}) call(1, size * kLarge);
  }

  StepFinder finder;
  uint32_t communicator = 1;
  uint64_t step = 0;

 private:
  format::Nanos now_ = 0;
};

TEST_F(Steps, AreNotBuckets) {
  repeat(50, [&] { buckets(); });
  EXPECT_EQ(step, 50U);
}

TEST_F(Steps, BeginAfterTheWeightsWereBroadcast) {
  repeat(300, [&] { call(9, kLarge, Operation::kBroadcast); });
  repeat(200, [&] { buckets(); });
  EXPECT_EQ(step, 200U);
}

TEST_F(Steps, AreNotLayersOrMicroBatchesOfAnySize) {
  Dice dice(1);
  repeat(3000, [&] {
    communicator = 1;
    repeat(4, [&] {
      const uint64_t size = kLarge + dice.between(0, 5000);
      call(1, size);
      repeat(12, [&] { call(2, size); });
      repeat(12, [&] { call(3, size); });
    });
    communicator = 2;
    call(4);
  });
  EXPECT_EQ(step, 3000U);
}

TEST_F(Steps, AreNotTheIntervalsOfLoggingOrSaving) {
  for (int number = 1; number <= 1000; ++number) {
    buckets();
    if (number % 2 == 0) call(2, 1);
    if (number % 10 == 0) call(3, 100);
    if (number % 20 == 0) call(5, kLarge / 2);  // a confusion matrix
    if (number % 100 == 0) call(4, 100 * kLarge, Operation::kAllGather);
  }
  EXPECT_EQ(step, 1000U);
}

TEST_F(Steps, StandStillDuringAnEvaluation) {
  for (uint64_t epoch = 1; epoch <= 5; ++epoch) {
    repeat(100, [&] { buckets(); });
    repeat(20, [&] {
      call(2);
      repeat(15, [&] { call(3); });
    });
    EXPECT_EQ(step, 100 * epoch);
  }
}

TEST_F(Steps, OfShardedWeightsAreNotLayers) {
  repeat(20, [&] {
    call(1, 3 * kLarge, Operation::kAllGather);
    repeat(24, [&] { call(2, kLarge, Operation::kAllGather); });
    repeat(24, [&] {
      call(3, kLarge, Operation::kAllGather);
      call(3, kLarge, Operation::kReduceScatter);
    });
    call(3, 3 * kLarge, Operation::kReduceScatter);
  });
  EXPECT_EQ(step, 20U);
}

// They share the embedding's gradients, and make the same calls in another order.
TEST_F(Steps, OfAPipelinesFirstAndLastStageDifferInRole) {
  const auto role_of = [&](bool is_first) {
    finder = {};
    repeat(10, [&] {
      repeat(4, [&] {
        if (!is_first) call(1, kLarge, Operation::kRecv);
        call(2);
        call(3, kLarge, Operation::kSend);
        if (is_first) call(1, kLarge, Operation::kRecv);
        call(4);
      });
      call(5, 8 * kLarge);
    });
    EXPECT_EQ(step, 10U);
    return finder.pattern().role;
  };
  EXPECT_NE(role_of(true), role_of(false));
}

TEST_F(Steps, FollowAJobThatGoesOnToOtherWork) {
  repeat(10, [&] { buckets(); });
  repeat(500, [&] { call(2, 1); });
  EXPECT_EQ(step, 500U);
}

TEST_F(Steps, AreNoneWithoutRepetition) {
  for (format::Site site = 1; site < 10'000; ++site) call(site);
  EXPECT_EQ(step, 0U);
}

}  // namespace
}  // namespace ncclguard::testing
