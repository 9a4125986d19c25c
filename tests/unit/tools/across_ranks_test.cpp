// The rules that compare ranks, on jobs played out record by record.
#include <gmock/gmock.h>

#include <csignal>

#include "support/job_builder.h"

namespace ncclguard::testing {
namespace {

using diagnosis::Action;
using diagnosis::Confidence;
using diagnosis::Kind;
using dossier::kSecond;
using format::IncidentKind;
using format::Operation;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int kWorld = JobBuilder::kWorld;
constexpr int kRemoteError = 6;
constexpr int kTrap = 719;
constexpr std::string_view kTimeOut = "Watchdog caught collective operation timeout";

JobBuilder warm_job(int ranks, int ranks_per_node = 1) {
  JobBuilder job(ranks, ranks_per_node);
  for (int step = 0; step < 3; ++step) job.step();
  return job;
}

::testing::AssertionResult says(const Judged& judged, Kind kind, const std::vector<int>& ranks) {
  if (judged.kind() == kind && judged.ranks() == ranks) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << name(judged.kind()) << " " << ::testing::PrintToString(judged.ranks()) << ": "
                                       << judged.said();
}

Call transfer(Operation operation, int peer, uint64_t count = 1024) {
  return {.operation = operation, .count = count, .reduction = format::kNoReduction, .peer = peer, .checks = 0};
}

TEST(Mismatch, TheMajorityIsRightInEachArgument) {
  const std::vector<std::pair<Call, std::string>> odd_calls{{{.count = 7}, "count"},
                                                            {{.datatype = 2}, "type"},
                                                            {{.reduction = 2}, "reduction"},
                                                            {{.operation = Operation::kReduceScatter}, "operation"}};
  for (auto [odd, what] : odd_calls) {
    JobBuilder job = warm_job(3);
    odd.line = 20;
    job.call(0, kWorld, odd);
    job.step(kWorld, {}, {0});
    job.exit_all();
    const Judged judged = job.judge();
    EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, {0}));
    EXPECT_THAT(judged.said(), AllOf(HasSubstr("the " + what + " of collective 4"), HasSubstr("train.py:10"),
                                     HasSubstr("train.py:20")));
  }
}

TEST(Mismatch, ATieBlamesNobodyAndShowsBothSides) {
  JobBuilder job = warm_job(2);
  job.call(0, kWorld, {.count = 40});
  job.call(1, kWorld, {.count = 41});
  const Judged judged = job.judge();
  EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, {}));
  EXPECT_EQ(judged.verdict().candidates.size(), 2);
}

TEST(Mismatch, ShowsAfterTheRingHasLostIt) {
  JobBuilder job = warm_job(3);
  job.call(2, kWorld, {.datatype = 2});
  job.step(kWorld, {}, {2});
  for (int step = 0; step < 20; ++step) job.step();
  for (int rank = 0; rank < 3; ++rank) job.journal(rank).capacity(format::SectionKind::kCollectives, 8);
  const Judged judged = job.judge();
  EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, {2}));
  EXPECT_THAT(judged.said(), HasSubstr("further back than the records go"));
}

TEST(Mismatch, AWrongPairingIsNamedAsTheStartOfAHang) {
  JobBuilder job = warm_job(3);
  job.call(0, kWorld, {.line = 30});
  job.step(kWorld, {.line = 40});
  job.stall();
  const Judged judged = job.judge();
  EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, {0}));
  EXPECT_THAT(judged.said(), HasSubstr("paired rank 0 at train.py:30 in step with rank 1 at train.py:40"));
}

TEST(Mismatch, DifferentSitesAloneAreNoFault) {
  JobBuilder job = warm_job(2);
  job.call(0, kWorld, {.line = 30});
  job.step(kWorld, {.line = 40}, {0});
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
  job.step(kWorld, {}, {1});
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {1}));
}

TEST(Mismatch, AFailedAllocationBreaksATie) {
  JobBuilder job = warm_job(2);
  job.journal(1).add(
      format::Memory{.time = job.now(), .bytes = uint64_t{1} << 40, .event = format::MemoryEvent::kFailedAllocation});
  job.call(0, kWorld);
  job.call(1, kWorld, {.count = 1});
  const Judged judged = job.judge();
  EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, {1}));
  EXPECT_THAT(judged.said(), HasSubstr("an allocation of 1 TiB had failed"));
}

TEST(Mismatch, ALoneLastCallBlamesItsCallerAndNotThoseThatEnded) {
  JobBuilder job = warm_job(4);
  job.call(2, kWorld, {.line = 20});
  for (const int rank : {0, 1, 3}) job.exit(rank, 0);
  EXPECT_TRUE(says(job.judge(), Kind::kCollectiveMismatch, {2}));
}

TEST(Mismatch, OneMoreTurnOfALoopIsBlamedOnlyIfTheOthersEndedInGoodOrder) {
  for (const auto state : {format::CommunicatorState::kDestroyed, format::CommunicatorState::kAborted}) {
    JobBuilder job = warm_job(3);
    job.call(0, kWorld);
    for (const int rank : {1, 2}) {
      job.comm(rank, kWorld).state = state;
      job.exit(rank, 0);
    }
    const Judged judged = job.judge();
    const bool orderly = state == format::CommunicatorState::kDestroyed;
    EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, orderly ? std::vector{0} : std::vector<int>{}));
  }
}

TEST(Mismatch, ABarrierInTheCleanUpAfterAPeersDeathIsNoCause) {
  JobBuilder job = warm_job(4);
  job.kill(3);
  job.pass(2 * kSecond);
  job.step();
  job.step(kWorld, {}, {0});
  job.incident(0, IncidentKind::kNcclError, kRemoteError);
  job.pass(kSecond / 10);
  job.call(0, kWorld, {.count = 1, .line = 50});
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {3}));
}

TEST(Mismatch, ACallLeftPendingAtACleanExitIsNone) {
  JobBuilder job = warm_job(3);
  job.call(2, kWorld);
  job.exit_all();
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
}

TEST(Mismatch, ASendAndItsReceiveMustAgreeInSize) {
  JobBuilder job = warm_job(2);
  job.call(0, kWorld, transfer(Operation::kSend, 1));
  job.call(1, kWorld, transfer(Operation::kRecv, 0));
  job.settle();
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
  job.call(0, kWorld, transfer(Operation::kSend, 1, 41));
  job.call(1, kWorld, transfer(Operation::kRecv, 0, 40));
  EXPECT_TRUE(says(job.judge(), Kind::kCollectiveMismatch, {}));
}

TEST(Deadlock, OppositeOrdersBlameTheRarerOneAlsoAfterTimeOuts) {
  for (const int ranks : {2, 5}) {
    JobBuilder job = warm_job(ranks);
    const int other = job.group(job.members(kWorld));
    for (int rank = 0; rank < ranks; ++rank) {
      job.call(rank, rank == 1 ? other : kWorld);
      job.call(rank, rank == 1 ? kWorld : other);
    }
    EXPECT_TRUE(says(job.judge(), Kind::kNone, {})) << "until a rank is stuck, the order may not matter";
    job.stall();
    const std::vector<int> blamed = ranks == 2 ? std::vector{0, 1} : std::vector{1};
    EXPECT_TRUE(says(job.judge(), Kind::kDeadlock, blamed));
    for (int rank = 0; rank < ranks; ++rank) job.give_up(rank, kTimeOut);
    EXPECT_TRUE(says(job.judge(), Kind::kDeadlock, blamed));
  }
}

TEST(Deadlock, EveryRankSendsBeforeItReceives) {
  JobBuilder job = warm_job(3);
  for (int rank = 0; rank < 3; ++rank) {
    job.call(rank, kWorld, transfer(Operation::kSend, (rank + 1) % 3));
    job.call(rank, kWorld, transfer(Operation::kRecv, (rank + 2) % 3));
  }
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kDeadlock, {0, 1, 2}));
}

// As PyTorch makes one: a group with a send and a receive for every rank.
void all_to_all(JobBuilder& job, int rank, int ranks, bool finishes) {
  JournalBuilder& journal = job.journal(rank);
  const size_t first = job.calls(rank);
  for (int peer = 0; peer < ranks; ++peer) {
    for (const Operation operation : {Operation::kSend, Operation::kRecv}) {
      Call call = transfer(operation, peer);
      call.line = 20;
      job.call(rank, kWorld, call);
      journal.at<format::Collective>(job.calls(rank) - 1).group = first + 1;
    }
  }
  if (finishes) job.finish_all(rank);
}

JobBuilder job_with_a_skip(int ranks, int skipper, int earlier_steps) {
  JobBuilder job(ranks);
  for (int step = 0; step <= earlier_steps; ++step) {
    for (int rank = 0; rank < ranks; ++rank) {
      all_to_all(job, rank, ranks, true);
      if (step < earlier_steps || rank != skipper) all_to_all(job, rank, ranks, step < earlier_steps);
      job.call(rank, kWorld, {.line = 30});
      job.inside(rank, "cuCtxSynchronize");
    }
    if (step < earlier_steps) job.settle();
  }
  job.stall();
  return job;
}

TEST(Skip, TheRankThatLeftOutAnAllToAllIsNamedWithThatCall) {
  for (const auto& [ranks, skipper] : {std::pair{2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}, {8, 7}}) {
    const Judged judged = job_with_a_skip(ranks, skipper, 3).judge();
    EXPECT_TRUE(says(judged, Kind::kCollectiveMismatch, {skipper})) << ranks;
    EXPECT_THAT(judged.said(), HasSubstr("it skipped an all-to-all"));
    EXPECT_EQ(judged.verdict().site.value().line, 20);
  }
}

TEST(Skip, InTheFirstStepTheMajorityDecides) {
  for (const int skipper : {0, 1, 2})
    EXPECT_TRUE(says(job_with_a_skip(3, skipper, 0).judge(), Kind::kDeadlock, {skipper}));
}

TEST(Skip, ACollectiveOfAnotherCommunicatorIsFoundToo) {
  JobBuilder job(2);
  const int experts = job.group({0, 1});
  for (int step = 0; step < 3; ++step) {
    job.step(experts, {.operation = Operation::kAllToAll, .line = 20}, step < 2 ? std::set<int>() : std::set{1});
    job.step(kWorld, {.line = 30});
  }
  for (const int rank : {0, 1}) job.inside(rank, "cuCtxSynchronize");
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kCollectiveMismatch, {1}));
}

TEST(Stall, ARankThatOnlyPostedAReceiveAheadIsNotInADeadlock) {
  JobBuilder job = warm_job(2);
  job.call(1, kWorld, transfer(Operation::kRecv, 0));
  job.call(0, kWorld);
  job.inside(0, "cuStreamSynchronize");
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {1}));
}

TEST(Stall, TheEndOfAChainOfWaitsIsBlamedLiveAndKilled) {
  JobBuilder job = warm_job(4);
  job.step(job.group({2, 3}), {}, {3});
  job.step(kWorld, {}, {2, 3});
  job.stall();
  job.main_thread_at(3, 77);
  EXPECT_EQ(job.judge().verdict().site.value().line, 77);
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {3}));
  EXPECT_TRUE(says(job.judge({3}), Kind::kUnknown, {})) << "rank 2 is a victim, and a missing file shows nothing";
  job.kill_all();
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {3}));
}

TEST(Stall, ARankThatWaitsInTheStoreForTheStalledOneIsAVictim) {
  for (const auto& [file, blamed] :
       {std::pair{"distributed_c10d.py", std::vector{0}}, {"checkpoint/filesystem.py", std::vector{0, 1}}}) {
    JobBuilder job = warm_job(4);
    job.step(kWorld, {}, {0, 1});
    job.stall();
    job.main_thread_at(0, 30);
    JournalBuilder& journal = job.journal(1);
    const format::Site inner = journal.site(std::string("/env/site-packages/torch/distributed/") + file, 9, "call",
                                            journal.site("train.py", 31, "step"));
    journal.add(format::ThreadStack{.time = job.now(), .tid = 1, .flags = format::kMainThread, .site = inner});
    EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, blamed));
  }
}

TEST(Stall, ASenderIsNotSaidToOweAReceive) {
  JobBuilder job = warm_job(2);
  job.call(1, kWorld, transfer(Operation::kRecv, 0));
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {0}));
  EXPECT_THAT(job.judge().said(), HasSubstr("has not called the other side of rank 1's receive 1"));
}

TEST(Stall, AllInsideTheSameCollectiveBlamesNobody) {
  JobBuilder job = warm_job(3);
  for (int rank = 0; rank < 3; ++rank) job.call(rank, kWorld);
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kUnknown, {}));
  EXPECT_THAT(job.judge().said(), HasSubstr("all 3 ranks entered all-reduce 4 alike"));
}

TEST(Stall, ARankWhoseOwnKernelNeverEnds) {
  JobBuilder job = warm_job(3);
  job.launch(2, "spin", 50, false);
  job.step();
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {2}));
  EXPECT_EQ(job.judge().verdict().kernel, "spin");
}

TEST(Stall, AFrozenProcess) {
  JobBuilder job = warm_job(3);
  job.call(1, kWorld);
  job.kill(1);
  job.step();
  job.stall();
  std::vector<dossier::Process> processes = job.load();
  processes[1].live = true;
  EXPECT_TRUE(says(judge(std::move(processes)), Kind::kRankStalled, {1}));
}

TEST(Stall, ARankThatNeverJoined) {
  JobBuilder job(3);
  for (const int rank : {0, 2}) job.comm(rank, kWorld).state = format::CommunicatorState::kJoining;
  job.comm(1, kWorld).serial = 0;
  job.pass(120 * kSecond);
  job.incident(0, IncidentKind::kStall);
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {1}));
  EXPECT_THAT(job.judge().said(), HasSubstr("never joined"));
  EXPECT_EQ(job.judge({1}).verdict().candidates.at(0).rank, 1);
}

TEST(Stall, AnOldRecordShowsNoRankAsAbsent) {
  JobBuilder job = warm_job(3);
  std::vector<dossier::Process> earlier = job.load();
  for (int step = 0; step < 3; ++step) job.step();
  job.step(kWorld, {}, {1});
  job.stall();
  std::vector<dossier::Process> processes = job.load();
  processes[2] = earlier[2];
  for (dossier::Process& process : processes) process.live = process.current = false;
  EXPECT_TRUE(says(judge(std::move(processes)), Kind::kRankStalled, {1}));
}

JobBuilder rank_0_stalled_on_its_stream() {
  JobBuilder job = warm_job(2);
  job.call(0, kWorld);
  job.pass(120 * kSecond);
  format::Incident& stall = job.incident(0, IncidentKind::kStall);
  stall.stream = 1;
  stall.ordinal = job.journal(0).at<format::Stream>(0).submitted;
  return job;
}

TEST(Stall, IsOverOnceItsWorkHasFinishedThoughTheShimHasNotYetMarkedIt) {
  JobBuilder job = rank_0_stalled_on_its_stream();
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {1}));
  job.step(kWorld, {}, {0});
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
  job.call(1, kWorld);  // the next call finds the rank that had waited a moment behind
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
}

TEST(Stall, IsNotOverWhereAnAbortLetItsWorkReturn) {
  JobBuilder job = rank_0_stalled_on_its_stream();
  job.comm(0, kWorld).state = format::CommunicatorState::kAborted;
  job.comm(0, kWorld).ended = job.now();
  job.finish_all(0);
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {1}));
}

TEST(Stall, InACallIsOverOnceThatCallHasReturned) {
  JobBuilder job = warm_job(1);
  job.inside(0, "ncclGroupEnd");
  job.pass(120 * kSecond);
  format::Thread& thread = job.journal(0).at<format::Thread>(0);
  job.incident(0, IncidentKind::kStall).call = thread.call;
  EXPECT_NE(job.judge().kind(), Kind::kNone);
  thread.entered = job.now() + 1;
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
  thread.call = 0;
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
}

TEST(Stall, OfAnUnlaunchedCollectiveIsOverOnceThatIsLaunched) {
  JobBuilder job = warm_job(1);
  job.call(0, kWorld);
  auto& call = job.journal(0).at<format::Collective>(job.calls(0) - 1);
  call.state = format::CollectiveState::kInProgress;
  job.pass(120 * kSecond);
  job.incident(0, IncidentKind::kStall).collective = job.calls(0);
  EXPECT_NE(job.judge().kind(), Kind::kNone);
  call.state = format::CollectiveState::kLaunched;
  job.settle();
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
}

TEST(Death, AKilledRankAmongPeersThatTheLauncherStops) {
  JobBuilder job = warm_job(4, 4);
  job.kill(2);
  job.pass(kSecond / 10);
  job.die_all_by(SIGTERM);
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {2}));
  EXPECT_THAT(job.judge().said(), Not(HasSubstr("OOM-killed")));
  EXPECT_TRUE(says(job.judge({2}), Kind::kUnknown, {}));
  for (int rank = 0; rank < 4; ++rank) job.journal(rank).self.oom_kills = rank == 2 ? 0 : 1;
  EXPECT_THAT(job.judge().said(), HasSubstr("OOM-killed"));
}

TEST(Death, AnOldRecordIsBlamedOnlyWhenAPeerSawItsConnectionClose) {
  JobBuilder job = warm_job(3);
  job.kill(1);
  job.step();
  job.stall();
  const auto from_records = [&] {
    std::vector<dossier::Process> processes = job.load();
    for (dossier::Process& process : processes) process.live = process.current = false;
    return judge(std::move(processes));
  };
  EXPECT_TRUE(says(from_records(), Kind::kUnknown, {}));
  job.incident(2, IncidentKind::kNcclError, kRemoteError, "socketProgress: Connection closed by remote peer node-1<5>");
  EXPECT_TRUE(says(from_records(), Kind::kRankDied, {1}));
}

TEST(Death, AClockThatIsAnHourAheadDoesNotHideWhoWasFirst) {
  JobBuilder job = warm_job(3);
  job.journal(1).self.wall_offset_ns += 3600 * kSecond;
  job.exit(1, 1);
  job.pass(3 * kSecond);
  job.exit(0, 1);
  job.die_all_by(SIGTERM);
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {1}));
}

TEST(Death, ARankThatLeftEarly) {
  JobBuilder job = warm_job(3);
  job.exit(0, 0);
  job.step();
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {0}));
  EXPECT_EQ(job.judge().verdict().action, Action::kFixCode);
}

TEST(Death, RanksThatWereStoppedAfterARemoteErrorAreNotBlamed) {
  JobBuilder job = warm_job(3, 3);
  job.step(kWorld, {}, {2});
  job.incident(0, IncidentKind::kNcclError, kRemoteError);
  job.pass(kSecond / 20);
  job.exit(0, 1);
  job.pass(kSecond / 10);
  job.die_all_by(SIGTERM);
  EXPECT_THAT(job.judge().ranks(), ::testing::IsEmpty());
}

TEST(Death, AnErrorOnAllRanksOrOnTheOnlyOneIsUnknownAndNeverNone) {
  for (const int ranks : {1, 3}) {
    JobBuilder job = warm_job(ranks);
    for (int rank = 0; rank < ranks; ++rank) job.exit(rank, 1);
    EXPECT_TRUE(says(job.judge(), Kind::kUnknown, {}));
    EXPECT_EQ(status(job.judge().diagnosis), diagnosis::kInconclusive);
    EXPECT_THAT(job.judge().said(), HasSubstr(ranks == 1 ? "the process exited" : "ranks 0-2 exited"));
  }
}

// Rank 3 alone is free to run its handler. Its clean-up closes the communicator, which the others notice before it
// ends.
TEST(Termination, TheRankThatWasFreeToRunItsHandlerIsNotBlamed) {
  for (const int signal : {SIGINT, SIGTERM}) {
    JobBuilder job = warm_job(4, 4);
    job.step(kWorld, {}, {3});
    job.comm(3, kWorld).state = format::CommunicatorState::kAborted;
    job.comm(3, kWorld).ended = job.now();
    job.pass(kSecond / 20);
    for (int rank = 0; rank < 3; ++rank) job.incident(rank, IncidentKind::kNcclError, kRemoteError);
    job.pass(kSecond / 10);
    signal == SIGINT ? job.die_by(3, signal) : job.exit(3, 128 + signal);
    job.pass(30 * kSecond);
    job.kill_all();
    EXPECT_TRUE(says(job.judge(), Kind::kTerminated, {}));
  }
}

TEST(Termination, ACaughtSignalThatTheOthersLongOutliveIsADeath) {
  JobBuilder job = warm_job(4);
  job.exit(3, 128 + SIGTERM);
  job.step();
  job.pass(600 * kSecond);
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {3}));
}

void catch_sigterm(JobBuilder& job, std::initializer_list<int> ranks) {
  for (const int rank : ranks) job.journal(rank).self.asked_to_end = job.now();
  job.pass(kSecond / 100);
}

// Rank 3 is free to run its handler, and the others wait for the GPU until they are killed or time out.
TEST(Termination, AHandlerThatExitsIsNotBlamedWhateverItsStatus) {
  for (const int status : {0, 1, 128 + SIGTERM}) {
    for (const bool time_out : {false, true}) {
      JobBuilder job = warm_job(4);
      job.step(kWorld, {}, {3});
      catch_sigterm(job, {0, 1, 2, 3});
      job.exit(3, status);
      job.pass(time_out ? 480 * kSecond : 30 * kSecond);
      if (time_out) job.stall();
      for (int rank = 0; rank < 3; ++rank) time_out ? job.give_up(rank, kTimeOut) : job.kill(rank);
      EXPECT_TRUE(says(job.judge(), Kind::kTerminated, {})) << status << time_out;
      EXPECT_THAT(job.judge().said(), HasSubstr("caught SIGTERM"));
    }
  }
}

TEST(Termination, ARankThatAloneWasSentItIsNamedAndItsCodeIsNotBlamed) {
  JobBuilder job = warm_job(4);
  catch_sigterm(job, {2});
  job.exit(2, 0);
  job.step();
  job.pass(10 * kSecond);
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {2}));
  EXPECT_EQ(job.judge().verdict().action, Action::kRetry);
}

TEST(Termination, TheLaunchersSignalAfterAFailureLeavesTheBlameThere) {
  JobBuilder job = warm_job(4, 4);
  job.exit(1, 1);
  job.pass(kSecond / 10);
  catch_sigterm(job, {0, 2, 3});
  for (const int rank : {0, 2, 3}) job.exit(rank, 1);
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {1}));
}

TEST(Termination, ASignalThatCameWhileARankWasLeavingDoesNotExcuseIt) {
  JobBuilder job = warm_job(4, 4);
  job.step(kWorld, {}, {3});
  job.comm(3, kWorld).state = format::CommunicatorState::kDestroyed;
  job.comm(3, kWorld).ended = job.now();
  job.pass(kSecond / 10);
  for (int rank = 0; rank < 3; ++rank) job.incident(rank, IncidentKind::kNcclError, kRemoteError);
  for (int rank = 0; rank < 3; ++rank) job.exit(rank, 1);
  job.pass(kSecond / 10);
  catch_sigterm(job, {3});
  job.exit(3, 1);
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {3}));
}

TEST(Termination, ASignalThatTheJobLongWorkedPastExcusesNothing) {
  JobBuilder job = warm_job(4);
  catch_sigterm(job, {0, 1, 2, 3});
  job.pass(3600 * kSecond);
  job.step();
  job.exit(2, 1);
  job.step();
  job.stall();
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {2}));
}

TEST(Termination, AStallKeepsItsVerdictWhenHandlersThenExitWithZero) {
  JobBuilder job = warm_job(4);
  job.step(kWorld, {}, {1});
  job.main_thread_at(1, 77);
  job.stall();
  catch_sigterm(job, {0, 1, 2, 3});
  for (int rank = 0; rank < 4; ++rank) job.exit(rank, 0);
  EXPECT_TRUE(says(job.judge(), Kind::kRankStalled, {1}));
}

TEST(Termination, RanksMayCatchTheSignalAndEndInAnyWay) {
  JobBuilder job = warm_job(4, 4);
  job.step(kWorld, {}, {3});
  job.die_by(0, SIGTERM);
  job.die_by(1, SIGTERM);
  job.pass(20 * kSecond);
  job.exit(2, 1);
  job.kill(3);
  EXPECT_TRUE(says(job.judge(), Kind::kTerminated, {}));
  EXPECT_EQ(job.judge().verdict().action, Action::kRetry);
}

TEST(Termination, AllKilledAtOnceMidStep) {
  JobBuilder job = warm_job(4);
  job.step(kWorld, {}, {1});
  job.kill_all();
  EXPECT_TRUE(says(job.judge(), Kind::kTerminated, {}));
}

TEST(Termination, OneNodePreemptedIsADeathOfItsRanks) {
  JobBuilder job = warm_job(6, 2);
  job.die_by(4, SIGTERM);
  job.die_by(5, SIGTERM);
  job.step();
  job.stall();
  for (int rank = 0; rank < 4; ++rank) job.give_up(rank, kTimeOut);
  EXPECT_TRUE(says(job.judge(), Kind::kRankDied, {4, 5}));
}

JobBuilder job_with_traps(std::string_view kernel, const std::vector<int>& trapped, int ranks) {
  JobBuilder job = warm_job(ranks);
  for (int rank = 0; rank < ranks; ++rank) job.launch(rank, kernel, 60, true);
  job.step();
  for (const int rank : trapped) job.launch(rank, kernel, 60, false);
  for (const int rank : trapped) job.fault(rank, kTrap);
  return job;
}

TEST(LatePeer, VictimsThatTrapAreNeverBlamed) {
  EXPECT_TRUE(says(job_with_traps("deep_ep::dispatch", {0, 1}, 3).judge(), Kind::kRankStalled, {2}));
  EXPECT_TRUE(says(job_with_traps("deep_ep::dispatch", {0, 1}, 3).judge({2}), Kind::kUnknown, {}));
  EXPECT_TRUE(says(job_with_traps("mix_tokens", {0, 1}, 3).judge(), Kind::kUnknown, {}));
}

// Every rank replays a graph three times, and all but rank 2 a fourth time. They stand in it for `stood`.
JobBuilder job_with_replays(format::Nanos stood) {
  JobBuilder job = warm_job(3);
  for (int rank = 0; rank < 3; ++rank) {
    JournalBuilder& journal = job.journal(rank);
    journal.add(format::Graph{.id = 1, .context = 1, .nodes = 2});
    journal.add(format::GraphNode{.graph = 1, .position = 0, .name = journal.text("softmax")});
    journal.add(format::GraphNode{.graph = 1, .position = 1, .name = journal.text("deep_ep::dispatch")});
    for (uint64_t replay = 1; replay <= (rank == 2 ? 3 : 4); ++replay) {
      format::Launch& launch = job.launch(rank, "cuGraphLaunch", 60, replay < 4);
      launch.kind = format::LaunchKind::kGraph;
      launch.replay = {1, replay};
      if (replay == 4) journal.at<format::Stream>(0).held = launch;
    }
  }
  job.pass(stood);
  return job;
}

TEST(LatePeer, IsFoundInsideAGraphToo) {
  JobBuilder trapped = job_with_replays(3 * kSecond);
  for (const int rank : {0, 1}) trapped.fault(rank, kTrap);
  EXPECT_TRUE(says(trapped.judge(), Kind::kRankStalled, {2}));
  JobBuilder hung = job_with_replays(120 * kSecond);
  hung.incident(0, IncidentKind::kStall);
  EXPECT_TRUE(says(hung.judge(), Kind::kRankStalled, {2}));
  EXPECT_THAT(hung.judge().said(), HasSubstr("had not launched deep_ep::dispatch"));
}

TEST(LatePeer, AGraphThatTrapsAtOnceHadNotWaited) {
  JobBuilder job = job_with_replays(0);
  job.fault(0, kTrap);
  EXPECT_TRUE(says(job.judge(), Kind::kDeviceFault, {0}));
}

TEST(LatePeer, AnOrdinaryTrapIsStillAFault) {
  EXPECT_TRUE(says(job_with_traps("softmax", {1}, 3).judge(), Kind::kDeviceFault, {1}));
  EXPECT_TRUE(says(job_with_traps("softmax", {0, 1}, 2).judge(), Kind::kDeviceFault, {0, 1}));
}

TEST(Recovery, AnOldCommunicatorThatWasGivenUpDoesNotCount) {
  JobBuilder job = warm_job(2);
  job.call(0, kWorld, {.count = 1});
  job.step(kWorld, {}, {0});
  for (const int rank : {0, 1}) {
    job.comm(rank, kWorld).state = format::CommunicatorState::kAborted;
    job.comm(rank, kWorld).ended = job.now();
  }
  job.step(job.group({0, 1}));
  job.exit_all();
  const Judged judged = job.judge();
  EXPECT_TRUE(says(judged, Kind::kNone, {}));
  EXPECT_EQ(judged.diagnosis.findings.at(0).standing, diagnosis::Standing::kRecovered);
}

TEST(Coverage, NothingFoundWithARankMissingIsInconclusive) {
  JobBuilder job = warm_job(3);
  job.exit_all();
  EXPECT_EQ(status(job.judge().diagnosis), diagnosis::kNothingFound);
  EXPECT_EQ(status(job.judge({1}).diagnosis), diagnosis::kInconclusive);
  EXPECT_EQ(job.judge({1}).verdict().confidence, Confidence::kUnknown);
}

TEST(Outputs, TheOddResultIsFoundOnceThatKindHasAgreed) {
  JobBuilder job = warm_job(3);
  job.call(1, kWorld, {.digest = 2});
  job.step(kWorld, {}, {1});
  EXPECT_TRUE(says(job.judge(), Kind::kBufferCorruption, {1}));
}

TEST(Outputs, ThoseThatNeverAgreedAreNotComparable) {
  JobBuilder job(2);
  for (int step = 0; step < 3; ++step) {
    job.call(1, kWorld, {.digest = 2});
    job.step(kWorld, {}, {1});
  }
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
}

TEST(Outputs, OfTwoRanksTheOneWithUnorderedWorkIsBlamed) {
  JobBuilder job = warm_job(2);
  job.call(0, kWorld, {.digest = 2});
  JournalBuilder& journal = job.journal(0);
  journal.add(format::Stream{.id = 2, .context = 1});
  journal.add(format::Stream{.id = 3, .context = 1});
  journal.add(
      format::Launch{.time = job.now(), .ordinal = 1, .stream = 3, .kind = format::LaunchKind::kWait, .wait = {1, 4}});
  journal.add(format::Launch{.time = job.now(), .ordinal = 2, .stream = 3, .name = journal.text("waited")});
  job.step(kWorld, {}, {0});
  EXPECT_TRUE(says(job.judge(), Kind::kBufferCorruption, {}));
  journal.add(
      format::Launch{.time = job.now() - kSecond / 50, .ordinal = 1, .stream = 2, .name = journal.text("refill")});
  const Judged judged = job.judge();
  EXPECT_TRUE(says(judged, Kind::kBufferCorruption, {0}));
  ASSERT_EQ(judged.verdict().candidates.size(), 1);
  EXPECT_EQ(judged.verdict().candidates[0].kernel, "refill");
}

TEST(Nan, OnlyOneThatStaysIsAFindingAndItsFirstRankIsBlamed) {
  const Call finite{.checks = format::bit(format::Check::kNanScan)};
  Call nan = finite;
  nan.flags = format::kInputHasNan;
  JobBuilder job(3);
  for (const Call& call : {finite, nan, finite}) job.step(kWorld, call);
  EXPECT_TRUE(says(job.judge(), Kind::kNone, {}));
  job.call(2, kWorld, nan);
  job.step(kWorld, finite, {2});
  job.step(kWorld, nan);
  job.step(kWorld, {.count = 1, .line = 99, .checks = finite.checks});  // a barrier at the end
  job.exit_all();
  EXPECT_TRUE(says(job.judge(), Kind::kNonfiniteInput, {2}));
  EXPECT_TRUE(says(job.judge({2}), Kind::kNonfiniteInput, {}));
}

TEST(Ranking, ABufferThatIsTooSmallExplainsTheFaultThatFollows) {
  JobBuilder job = warm_job(1);
  job.call(0, kWorld);
  format::Incident& breach = job.incident(0, IncidentKind::kBreach);
  breach.collective = 4;
  breach.breach = {
      .kind = format::BreachKind::kTooSmall, .buffer = format::BufferRole::kOutput, .bytes = 4096, .available = 1024};
  job.fault(0, 700);
  EXPECT_TRUE(says(job.judge(), Kind::kBufferCorruption, {0}));
  EXPECT_THAT(job.judge().said(), HasSubstr("the output of all-reduce 4 needs 4096 bytes, and 1024 are there"));
}

void abort_with(JobBuilder& job, int rank, std::string_view type, std::string_view message) {
  const format::Site site = job.journal(rank).site("train.py", 12, "step");
  const format::Text call = job.journal(rank).text(type);
  format::Incident& abort = job.incident(rank, IncidentKind::kAbort, 0, message);
  abort.call = call;
  abort.site = site;
  job.die_by(rank, SIGABRT);
}

TEST(Crash, OnAnyNumberOfRanksIsOneFinding) {
  JobBuilder job = warm_job(50);
  for (int rank = 0; rank < 50; ++rank) abort_with(job, rank, "St9bad_alloc", "");
  const Judged judged = job.judge();
  EXPECT_EQ(judged.diagnosis.findings.size(), 1);
  EXPECT_EQ(judged.ranks().size(), 50);
}

TEST(Crash, ALostConnectionIsAVictimsOnlyIfACollectiveLibraryLostIt) {
  const std::tuple<std::string_view, std::string_view, Kind> aborts[] = {
      {"St13runtime_error", "metrics server of job nccl-7: Connection refused", Kind::kHostCrash},
      {"St12system_error", "write: Broken pipe", Kind::kHostCrash},
      {"N3c1016DistNetworkErrorE", "Connection refused", Kind::kUnknown},
      {"St13runtime_error", "NCCL error in step: Connection reset by peer", Kind::kUnknown}};
  for (const auto& [type, message, kind] : aborts) {
    JobBuilder job = warm_job(2);
    abort_with(job, 1, type, message);
    job.die_all_by(SIGTERM);
    EXPECT_TRUE(says(job.judge(), kind, kind == Kind::kHostCrash ? std::vector{1} : std::vector<int>())) << message;
  }
}

TEST(Ranking, ABreachOnAnyNumberOfRanksIsOneFinding) {
  JobBuilder job = warm_job(50);
  for (int rank = 0; rank < 50; ++rank) {
    format::Incident& breach = job.incident(rank, IncidentKind::kBreach);
    breach.collective = 3;
    breach.breach.kind = format::BreachKind::kRedZone;
  }
  EXPECT_EQ(job.judge().diagnosis.findings.size(), 1);
}

TEST(Ranking, TheSameBugHasOneSignatureOnAnyRank) {
  const auto crash_on = [](int rank, std::string_view exception) {
    JobBuilder job = warm_job(3);
    job.incident(rank, IncidentKind::kAbort).call = job.journal(rank).text(exception);
    job.die_by(rank, SIGABRT);
    EXPECT_TRUE(says(job.judge(), Kind::kHostCrash, {rank}));
    return signature(job.judge().verdict());
  };
  EXPECT_EQ(crash_on(0, "std::bad_alloc"), crash_on(2, "std::bad_alloc"));
  EXPECT_NE(crash_on(0, "std::bad_alloc"), crash_on(0, "std::logic_error"));
}

}  // namespace
}  // namespace ncclguard::testing
