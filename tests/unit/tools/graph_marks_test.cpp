// Faults inside graphs whose marks are on a side branch.
#include <gtest/gtest.h>

#include "tools/fault_fixture.h"

namespace ncclguard::testing {
namespace {

using format::GraphNode;
using format::LaunchKind;
using Names = std::vector<std::string>;

constexpr int kIllegalAddress = 700;
constexpr int kMisaligned = 716;
constexpr uint64_t kPage = 0x7f00'0000'0000;

// A chain of nodes n0 to n9, each with an urgent mark. Replays 8 to 10 are pending, and in 9 node 3 has finished.
struct Chain : FaultedRank {
  explicit Chain(int code) : FaultedRank(code) {
    journal.add(format::Graph{.id = 1,
                              .context = 1,
                              .flags = format::kGraphSideMarks,
                              .nodes = 10,
                              .replays = 10,
                              .begun = {9},
                              .passed = {4}});
    for (uint32_t position = 0; position < 10; ++position) {
      journal.add(GraphNode{.graph = 1,
                            .position = position,
                            .name = journal.text("n" + std::to_string(position)),
                            .site = journal.site("/job/model.py", static_cast<int>(position) + 1, "forward"),
                            .flags = format::kMarkAfter,
                            .after = {1},
                            .awaits = 2});
    }
    const uint32_t id = add_stream();
    starve(id);
    for (const uint64_t number : {8, 9, 10}) add(id, LaunchKind::kGraph, "cuGraphLaunch", 50).replay = {1, number};
  }

  GraphNode& node(size_t position) { return journal.at<GraphNode>(position); }
  void instruction_in(const char* kernel) {
    journal.add(format::GpuFault{.context = 1, .kernel = journal.text(kernel)});
  }
  void page(const format::Memory& freed = {}) {
    journal.add(
        format::GpuFault{.context = 1, .address_kind = format::AddressKind::kPage, .address = kPage, .freed = freed});
  }

  // The one that is named, or else the candidates.
  Names blamed() const {
    const report::Description finding = fault_finding(*this);
    if (finding.launch != nullptr) return {finding.kernel};
    Names names;
    for (const report::Candidate& candidate : finding.candidates) names.push_back(candidate.kernel);
    return names;
  }
};

TEST(SideMarks, NameTheKernelAndReplayHoweverLateThePollerWas) {
  const Chain rank(kIllegalAddress);
  const report::Description finding = fault_finding(rank);
  EXPECT_EQ(rank.blamed(), Names{"n4"});
  EXPECT_EQ(finding.confidence, diagnosis::Confidence::kLikely);
  EXPECT_EQ(detail<int64_t>(finding, "graph.replay"), 9);
  EXPECT_EQ(detail<std::vector<int64_t>>(finding, "windows.0.graphs.0.positions"), (std::vector<int64_t>{4, 5}));
}

TEST(SideMarks, APlainOneMayHaveBeenOvertaken) {
  Chain rank(kIllegalAddress);
  rank.node(4).flags |= format::kPlainMark;
  EXPECT_EQ(rank.blamed(), (Names{"n4", "n5"}));
}

TEST(SideMarks, ALargeKernelIsARivalIfItsArgumentsCanLeadToTheAddress) {
  Chain rank(kIllegalAddress);
  rank.page();
  rank.node(5).flags |= format::kManyThreads;
  EXPECT_EQ(rank.blamed(), Names{"n4"});
  EXPECT_EQ(fault_finding(rank).candidates.at(1).kernel, "n5");
  rank.node(5).flags |= format::kReachesFault;
  EXPECT_EQ(rank.blamed(), (Names{"n5", "n4"}));
  rank.node(5).flags |= format::kPointsAtFault;
  EXPECT_EQ(rank.blamed(), Names{"n5"});
}

TEST(SideMarks, AMultiprocessorsExceptionMayBeTheNodeBeforeOrAfter) {
  EXPECT_EQ(Chain(kMisaligned).blamed(), (Names{"n4", "n3", "n5"}));
  for (const char* kernel : {"n3", "n4", "n5"}) {
    Chain rank(kMisaligned);
    rank.instruction_in(kernel);
    EXPECT_EQ(rank.blamed(), Names{kernel});
    EXPECT_EQ(fault_finding(rank).confidence, diagnosis::Confidence::kProved);
  }
}

TEST(SideMarks, AnInstructionInTwoNeighboursNamesTheKernelAndNoLaunch) {
  Chain rank(kMisaligned);
  rank.node(5).name = rank.node(4).name;
  rank.instruction_in("n4");
  EXPECT_EQ(rank.blamed(), (Names{"n4", "n4"}));
  EXPECT_EQ(fault_finding(rank).kernel, "n4");
}

TEST(SideMarks, AFinishedReplaysLastNodeIsNoRivalOfTheSameKernel) {
  Chain rank(kMisaligned);
  rank.stream(1).finished = 1;
  rank.node(9).name = rank.node(5).name;
  rank.node(9).flags = 0;
  rank.instruction_in("n5");
  EXPECT_EQ(detail<int64_t>(fault_finding(rank), "graph.position"), 5);
}

TEST(SideMarks, ADependentInAChainIsACandidate) {
  Chain rank(kIllegalAddress);
  for (const size_t position : {4, 5, 6}) {
    rank.node(position).flags |= format::kProgrammatic;
    rank.node(position).awaits = 0;
  }
  EXPECT_EQ(rank.blamed(), (Names{"n4", "n5", "n6"}));
}

TEST(SideMarks, ANodeThatWaitedOnlyForAnothersStartDoesNotShowThatOneFinished) {
  Chain rank(kIllegalAddress);
  GraphNode& beside = rank.node(5);
  beside = {1, 5, beside.name, beside.site, LaunchKind::kKernel, 1, format::kMarkAfter | format::kProgrammatic, {1}};
  rank.node(6).after[0] = 2;
  rank.journal.at<format::Graph>(0).begun[1] = 9;
  rank.journal.at<format::Graph>(0).passed[1] = 6;
  EXPECT_EQ(rank.blamed(), Names{"n4"});
}

TEST(SideMarks, AKernelIsNotNamedOverACollectiveInTheSameStretch) {
  Chain rank(kIllegalAddress);
  rank.node(4).flags = format::kNcclKernel;
  EXPECT_EQ(rank.blamed(), (Names{"n5", "n4"}));
}

TEST(SideMarks, ANodeThatWasChangedSinceTheReplayIsNotTrusted) {
  Chain rank(kIllegalAddress);
  rank.journal.at<format::Graph>(0).edited = 9;
  EXPECT_EQ(fault_finding(rank).launch, nullptr);
}

TEST(FaultAddress, ASharedAllocationOrdersTheCandidatesAndNamesNone) {
  Chain rank(kIllegalAddress);
  rank.node(4).flags = 0;
  rank.node(5).flags |= format::kUsesAllocation;
  rank.page();
  EXPECT_EQ(rank.blamed(), (Names{"n5", "n4"}));
}

TEST(FaultAddress, AFreeElsewhereIsNoEvidence) {
  Chain rank(kIllegalAddress);
  rank.node(4).flags = 0;
  rank.node(5).flags |= format::kUsesFreed;
  rank.journal.at<format::Graph>(0).freed = {.seq = 1, .address = 2 * kPage, .bytes = 64};
  EXPECT_EQ(rank.blamed(), Names{"n5"});
  rank.page();
  EXPECT_EQ(rank.blamed(), (Names{"n4", "n5"}));
}

}  // namespace
}  // namespace ncclguard::testing
