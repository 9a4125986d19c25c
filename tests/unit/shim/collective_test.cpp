#include <gtest/gtest.h>
#include <nccl.h>

#include <array>

#include "comm/identity.h"
#include "comm/request.h"
#include "guard/probe.h"

namespace ncclguard {
namespace {

using comm::Buffers;
using format::Operation;

constexpr uint64_t kBase = 0x1000'0000;
constexpr uint64_t kPart = 40;  // ten floats

Buffers buffers(Operation operation, uint64_t input, uint64_t output, int rank, int root = -1) {
  return comm::buffers_of({.operation = operation,
                           .input = reinterpret_cast<const void*>(input),
                           .output = reinterpret_cast<const void*>(output),
                           .count = 10,
                           .datatype = ncclFloat32,
                           .peer = root},
                          rank, 4);
}

TEST(Buffers, InPlaceMeansThisRanksOwnPart) {
  EXPECT_TRUE(buffers(Operation::kAllGather, kBase + 2 * kPart, kBase, 2).in_place);
  EXPECT_FALSE(buffers(Operation::kAllGather, kBase, kBase, 2).in_place);
  EXPECT_TRUE(buffers(Operation::kReduceScatter, kBase, kBase + 3 * kPart, 3).in_place);
  EXPECT_TRUE(buffers(Operation::kGather, kBase + kPart, kBase, 1, 1).in_place);
  EXPECT_TRUE(buffers(Operation::kScatter, kBase, kBase + kPart, 1, 1).in_place);
  EXPECT_FALSE(buffers(Operation::kAllToAll, kBase, kBase, 0).in_place);
}

TEST(Buffers, OnlyTheRootUsesTheRootsBuffer) {
  EXPECT_EQ(buffers(Operation::kGather, kBase, 0, 0, 1).output.bytes, 0U);
  EXPECT_EQ(buffers(Operation::kGather, kBase, 2 * kBase, 1, 1).output.bytes, 4 * kPart);
  EXPECT_EQ(buffers(Operation::kScatter, 0, kBase, 0, 1).input.bytes, 0U);
  EXPECT_EQ(buffers(Operation::kReduce, kBase, kBase, 0, 1).output.bytes, 0U);
  EXPECT_EQ(buffers(Operation::kBroadcast, kBase, kBase, 0, 1).input.bytes, 0U);
}

TEST(Buffers, AnUnknownTypeOrAnAbsurdCountHasNoExtents) {
  EXPECT_FALSE(comm::buffers_of({.operation = Operation::kAllReduce, .count = 1, .datatype = 99}, 0, 2).known);
  EXPECT_FALSE(
      comm::buffers_of({.operation = Operation::kAllGather, .count = UINT64_MAX, .datatype = ncclInt64}, 0, 2).known);
}

TEST(Identity, RanksAgreeAndAFixedIdStillTellsCommunicatorsApart) {
  const ncclUniqueId unique{"fixed"};
  const uint64_t first = comm::id_from_unique(unique, 0, 4);
  EXPECT_EQ(comm::id_from_unique(unique, 1, 4), first);
  const uint64_t second = comm::id_from_unique(unique, 0, 4);
  EXPECT_NE(second, first);
  EXPECT_EQ(comm::id_from_unique(unique, 1, 4), second);
  EXPECT_EQ(comm::id_from_unique(unique, 0, 2), 0U);
}

TEST(Identity, AShrinkDependsOnWhoLeftAndNotOnTheirOrder) {
  const uint64_t id = comm::id_from_shrink(7, std::array{3, 2}, 0);
  EXPECT_EQ(comm::id_from_shrink(7, std::array{2, 3}, 1), id);
  EXPECT_NE(comm::id_from_shrink(7, std::array{2}, 1), id);
  EXPECT_NE(comm::id_from_shrink(7, std::array{2, 3}, 0), id);
}

TEST(Probes, SamplesAndChunksReachBothEndsOfAnyBuffer) {
  for (const uint64_t bytes : {uint64_t{1025}, uint64_t{4000}, uint64_t{1} << 20, (uint64_t{1} << 36) + 3}) {
    EXPECT_EQ(guard::sample_offset(bytes, 0), 0U);
    EXPECT_EQ(guard::sample_offset(bytes, guard::kSamples - 1), bytes - 4);
    for (unsigned sample = 1; sample < guard::kSamples; ++sample) {
      EXPECT_GT(guard::sample_offset(bytes, sample), guard::sample_offset(bytes, sample - 1)) << bytes;
    }
    EXPECT_GE(guard::chunk_bytes(bytes) * guard::kSamples, bytes);
    EXPECT_EQ(guard::chunk_bytes(bytes) % sizeof(double), 0U);
  }
}

}  // namespace
}  // namespace ncclguard
