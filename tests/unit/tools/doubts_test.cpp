// Verdicts where the records leave room for another cause: full tables, memory that came back, other MPS clients.
#include <gmock/gmock.h>

#include "tools/fault_fixture.h"

namespace ncclguard::testing {
namespace {

using namespace report;
using format::MemoryEvent;
using format::SectionKind;
using ::testing::HasSubstr;

constexpr std::string_view kAssertInFirst =
    "k.cu:8: void first(int *): block: [0,0,0], thread: [0,0,0] Assertion `n < 0` failed.\n";

FaultedRank running_first(int code, int rank = 0, int ranks = 1) {
  FaultedRank faulted(code, rank, ranks);
  faulted.kernel(faulted.add_stream(), "first", 11, format::kMarked);
  return faulted;
}

uint32_t add_overflow_stream(FaultedRank& rank) {
  const uint32_t id = rank.add_stream(format::kOverflowStream | format::kNonBlockingStream);
  rank.stream(id).polled = 0;
  return id;
}

TEST(FullTable, AKernelOnAnUntrackedStreamNeverOutranksAnother) {
  FaultedRank rank(700, 0, 2);
  rank.all_reduce(rank.add_stream(), 30);
  rank.kernel(add_overflow_stream(rank), "perhaps_finished", 12);
  EXPECT_EQ(fault_finding(rank).kernel, "");
  EXPECT_EQ(fault_finding(rank).candidates.size(), 2U);
  const FaultedRank peer = running_first(700, 1, 2);
  EXPECT_EQ(ranks_of(fault_findings({&rank, &peer}).at(0).where), std::vector{1});
}

TEST(FullTable, UnrecordedWorkWithholdsTheKernelUnlessAnAssertNamesIt) {
  for (const SectionKind table : {SectionKind::kContexts, SectionKind::kLaunches, SectionKind::kStreams}) {
    FaultedRank rank = running_first(710);
    ASSERT_EQ(fault_finding(rank).confidence, Confidence::kProved);
    rank.journal.coverage.overflowed = bit(table);
    if (table == SectionKind::kStreams) rank.journal.add(format::Launch{.time = 1});  // as an older shim recorded it
    EXPECT_EQ(fault_finding(rank).kernel, "");
    EXPECT_FALSE(fault_finding(rank).site);
    rank.assertion(kAssertInFirst);
    EXPECT_EQ(fault_finding(rank).kernel, "first");
    EXPECT_EQ(fault_finding(rank).confidence, Confidence::kLikely);
  }
}

TEST(FullTable, UnrecordedWorkHasFinishedOnceTheDeviceWasSynchronised) {
  FaultedRank rank = running_first(700);
  rank.journal.add(format::Launch{.time = 2});
  rank.journal.at<format::Context>(0).synchronized = 1;
  EXPECT_EQ(fault_finding(rank).kernel, "");
  rank.journal.at<format::Context>(0).synchronized = 3;
  EXPECT_EQ(fault_finding(rank).kernel, "first");
}

TEST(FullTable, KernelsThatLostTheirNamesAreNotTakenForOne) {
  FaultedRank rank(700);
  const format::Site site = rank.kernel(rank.add_stream(), "", 11).site;
  rank.kernel(1, "", 11, format::kMarked).site = site;
  rank.starve(1);
  rank.journal.coverage.overflowed = bit(SectionKind::kText);
  EXPECT_EQ(fault_finding(rank).confidence, Confidence::kLikely);
  EXPECT_EQ(detail<int64_t>(fault_finding(rank), "launch"), 0);
}

// Its second replay is pending.
FaultedRank replaying(uint32_t graph_flags, uint32_t nodes_recorded) {
  FaultedRank rank(700);
  rank.journal.add(format::Graph{.id = 1, .context = 1, .flags = graph_flags, .nodes = 2, .replays = 2});
  for (uint32_t position = 0; position < nodes_recorded; ++position) {
    rank.journal.add(
        format::GraphNode{.graph = 1, .position = position, .name = rank.journal.text("n" + std::to_string(position))});
  }
  rank.add_stream();
  for (const uint64_t number : {1, 2}) rank.add(1, LaunchKind::kGraph, "cuGraphLaunch", 50).replay = {1, number};
  rank.stream(1).finished = 1;
  return rank;
}

TEST(FullTable, ADestroyedGraphsLastNodeIsNotBlamedForThoseOverwritten) {
  EXPECT_EQ(fault_finding(replaying(format::kGraphDestroyed, 1)).kernel, "");
}

TEST(FullTable, ARankThatWaitsOnALostCommunicatorIsNotBlamed) {
  JobBuilder job(3);
  job.step();
  const int lost = job.group({1, 2});
  job.call(1, lost);
  job.step(JobBuilder::kWorld, {}, {1, 2});
  job.stall();
  for (const int rank : {1, 2}) job.comm(rank, lost).serial = 0;
  EXPECT_EQ(job.judge().ranks(), std::vector{2});
}

TEST(FullTable, ThereIsNoCleanBillWhereTheLostRecordsCouldShowAFailure) {
  const auto status_with = [](SectionKind table, std::optional<uint64_t> untracked_finished = std::nullopt) {
    JobBuilder job(2);
    job.step();
    job.journal(1).coverage.overflowed = bit(table);
    if (untracked_finished) {
      job.journal(1).add(
          format::Stream{.id = 9, .flags = format::kOverflowStream, .submitted = 2, .finished = *untracked_finished});
    }
    job.exit_all();
    const Judged judged = job.judge();
    EXPECT_EQ(judged.kind(), Kind::kNone);
    return status(judged.diagnosis);
  };
  using enum SectionKind;
  for (const SectionKind table : {kCommunicators, kContexts, kIncidents, kFacts, kStreams})
    EXPECT_EQ(status_with(table), kInconclusive);
  for (const SectionKind table : {kFrames, kText, kModules, kGraphs, kGraphNodes, kThreads})
    EXPECT_EQ(status_with(table), kNothingFound);
  EXPECT_EQ(status_with(kStreams, 1), kInconclusive);
  EXPECT_EQ(status_with(kStreams, 2), kNothingFound);
}

TEST(MappedAgain, ACollectiveOrACopyIsBlamedOnlyWhileSomeOfItsBufferIsUnmapped) {
  for (const bool copies : {false, true}) {
    FaultedRank rank = running_first(700);
    if (copies) rank.add(rank.add_stream(), LaunchKind::kCopy, "cuMemcpyAsync", 7).transfer = {0x1f80, 0x9000, 256};
    if (!copies) rank.all_reduce(rank.add_stream(), 30, 0x1f80);
    const auto action_after = [&](MemoryEvent event, uint64_t address, uint64_t bytes) {
      rank.journal.add(format::Memory{.address = address, .bytes = bytes, .after_launch = 9, .event = event});
      return fault_finding(rank).action;
    };
    EXPECT_EQ(action_after(MemoryEvent::kUnmap, 0x1000, 0x3000), Action::kFixCode);
    EXPECT_EQ(action_after(MemoryEvent::kMapAgain, 0x2000, 0x1000), Action::kFixCode);
    EXPECT_EQ(action_after(MemoryEvent::kMapAgain, 0x1000, 0x1000), Action::kInvestigate);
    EXPECT_EQ(fault_finding(rank).kernel, "first");
    EXPECT_EQ(action_after(MemoryEvent::kUnmap, 0x2000, 0x1000), Action::kFixCode);
  }
}

TEST(MappedAgain, InAnOlderJournalAFinishedReplayShowsIt) {
  const auto kernel_with = [](uint32_t graph_flags, uint64_t freed_after_launch) {
    FaultedRank rank = replaying(graph_flags, 2);
    rank.journal.at<format::GraphNode>(0).flags = format::kUsesFreed;
    rank.journal.at<format::Graph>(0).freed = {.seq = 1, .after_launch = freed_after_launch};
    return fault_finding(rank).kernel;
  };
  EXPECT_EQ(kernel_with(0, 0), "");
  EXPECT_EQ(kernel_with(0, 1), "n0");
  EXPECT_EQ(kernel_with(format::kGraphFollowsRemaps, 0), "n0");
}

TEST(Mps, OnlyAClientWithItsOwnEvidenceIsBlamedHoweverManyGotTheError) {
  constexpr int kRanks = 40;
  std::vector<FaultedRank> all;
  std::vector<const FaultedRank*> ranks;
  all.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks.push_back(&all.emplace_back(running_first(710, rank, kRanks)));
    all.back().journal.at<format::Context>(0).flags |= format::kMpsClient;
  }
  const Description undecided = fault_findings(ranks).at(0);
  EXPECT_TRUE(undecided.where.empty());
  EXPECT_EQ(undecided.kernel, "");
  EXPECT_EQ(undecided.action, Action::kInvestigate);
  EXPECT_THAT(undecided.summary, HasSubstr("MPS"));

  all.back().assertion(kAssertInFirst);
  const Description own = fault_findings(ranks).at(0);
  EXPECT_EQ(ranks_of(own.where), std::vector{kRanks - 1});
  EXPECT_EQ(own.kernel, "first");
  EXPECT_EQ(own.action, Action::kFixCode);
}

}  // namespace
}  // namespace ncclguard::testing
