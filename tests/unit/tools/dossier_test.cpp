// Loading journals and logs, and sorting processes into attempts.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "dossier/attempt.h"
#include "dossier/journal.h"
#include "dossier/logs.h"
#include "dossier/state_record.h"
#include "ncclguard/format/state_sum.h"
#include "report/printable.h"
#include "support/journal_builder.h"

namespace ncclguard::testing {
namespace {

using dossier::Attempt;
using dossier::kSecond;
using dossier::Process;
using format::SectionKind;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Process load(const std::string& bytes) { return dossier::load_journal(dossier::memory_bytes(bytes), "journal"); }
format::Header& header_of(std::string& bytes) { return *reinterpret_cast<format::Header*>(bytes.data()); }
format::Section& section_of(std::string& bytes, SectionKind kind) {
  return header_of(bytes).sections[static_cast<size_t>(kind)];
}

JournalBuilder with_collectives(uint64_t count) {
  JournalBuilder journal;
  for (uint64_t number = 1; number <= count; ++number) journal.add(format::Collective{.number = number});
  return journal;
}

std::vector<uint64_t> numbers(const std::vector<format::Collective>& calls) {
  std::vector<uint64_t> found;
  found.reserve(calls.size());
  for (const format::Collective& call : calls) found.push_back(call.number);
  return found;
}

TEST(Journal, AWrappedRingReadsInOrderWithoutItsUncommittedRecord) {
  JournalBuilder journal = with_collectives(10);
  journal.capacity(SectionKind::kCollectives, 4);
  std::string bytes = journal.bytes();
  EXPECT_THAT(numbers(load(bytes).collectives), ElementsAre(7, 8, 9, 10));
  ++section_of(bytes, SectionKind::kCollectives).claimed;  // killed after claiming 11, whose slot still holds 7
  EXPECT_THAT(numbers(load(bytes).collectives), ElementsAre(8, 9, 10));
}

TEST(Journal, OlderCollectivesAreReadOnDemand) {
  const Process process = dossier::load_journal(dossier::memory_bytes(with_collectives(10).bytes()), "journal", 2);
  EXPECT_THAT(numbers(process.collectives), ElementsAre(9, 10));
  EXPECT_EQ(process.collective(3)->number, 3);
}

// fmt 9 would pass a null pointer to memcpy.
TEST(Journal, AnAbsentTextIsNotANullPointer) {
  const Process process = JournalBuilder().load();
  for (const format::Text absent : {0U, 9U, 1000U}) EXPECT_NE(process.text(absent).data(), nullptr) << absent;
}

TEST(Journal, ACaughtSignalThatCannotExistReadsAsNone) {
  for (const auto& [recorded, read] : {std::pair(64, 64), {65, 0}, {INT32_MAX, 0}, {-1, 0}}) {
    JournalBuilder journal;
    journal.self.signal = recorded;
    EXPECT_EQ(journal.load().self.signal, read);
  }
}

TEST(Journal, AGpuIsNamedAsNvidiaSmiNamesIt) {
  EXPECT_EQ(dossier::gpu_uuid({.uuid = {0x8c, 0xa5, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0xf0, 0xff}}),
            "GPU-8ca50001-0203-0405-0607-08090a0bf0ff");
}

TEST(Journal, RecordsOfAnotherSizeAreCutOrFilledWithZeros) {
  JournalBuilder journal;
  journal.self.memory_limit_bytes = 5;
  std::string bytes = journal.bytes();
  section_of(bytes, SectionKind::kProcess).record_size = offsetof(format::Process, memory_limit_bytes);
  EXPECT_EQ(load(bytes).self.memory_limit_bytes, 0);
  section_of(bytes, SectionKind::kProcess).record_size = sizeof(format::Process) + 64;
  EXPECT_EQ(load(bytes).self.memory_limit_bytes, 5);
}

TEST(Journal, UnusableFilesAreRefusedByCause) {
  std::string newer = JournalBuilder().bytes();
  header_of(newer).version = 7;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"}, {"hello", "not a journal"}, {newer.substr(0, 100), "cut short"}, {newer, "format 7"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { load(each.first); }, ThrowsMessage<dossier::Unreadable>(HasSubstr(each.second)));
  }
}

TEST(Journal, WhatLiesBeforeACutIsStillRead) {
  const std::string bytes = with_collectives(8).bytes();
  const Process process = load(bytes.substr(0, bytes.size() - 1));
  EXPECT_EQ(process.node(), "node-0");
  EXPECT_THAT(process.damage, HasSubstr("cut short"));
  EXPECT_TRUE(process.collectives.empty());
}

TEST(Journal, WildReferencesReadAsNothing) {
  JournalBuilder journal(5, 3);
  journal.self.job = UINT32_MAX;
  const format::Site circle = journal.site("a.py", 1, "f", 1);
  const Process process = journal.load();
  EXPECT_EQ(process.text(process.self.job), "");
  EXPECT_EQ(process.self.rank, -1);
  EXPECT_TRUE(process.stack(circle + 1).empty());
  EXPECT_LT(process.stack(circle).size(), 1000);
}

struct Spec {
  int rank = -1;
  int world = -1;
  uint64_t id = 0;  // of the communicator that it joins, if any
  int place = rank;
  int size = world;
  uint64_t start = 1;  // in seconds; it lives for ten
  std::string job;
  int restarts = -1;
  uint32_t pid = 0;
  uint32_t parent = 1;
  format::Ending ending = format::Ending::kExited;
  int status = 0;
  format::CommunicatorState state = format::CommunicatorState::kReady;
};

struct Formed {
  explicit Formed(const std::vector<Spec>& specs) {
    for (const Spec& spec : specs) {
      JournalBuilder journal(spec.rank, spec.world);
      format::Process& self = journal.self;
      self.pid = spec.pid != 0 ? spec.pid : 100 + static_cast<uint32_t>(processes.size());
      self.parent_pid = spec.parent;
      self.node = journal.text("node");
      self.job = journal.text(spec.job);
      self.restart_count = spec.restarts;
      self.ending = spec.ending;
      self.status = spec.status;
      self.started = spec.start * kSecond;
      self.alive = self.started + 10 * kSecond;
      if (spec.id != 0) {
        journal.add(format::Communicator{.serial = 1,
                                         .state = spec.state,
                                         .id = spec.id,
                                         .rank = spec.place,
                                         .size = spec.size,
                                         .created = self.started});
      }
      processes.push_back(journal.load());
    }
    attempts = dossier::form_attempts(processes);
  }

  std::vector<std::vector<uint32_t>> pids() const {
    std::vector<std::vector<uint32_t>> all;
    for (const Attempt& attempt : attempts) {
      all.emplace_back();
      for (const Process* process : attempt.processes) all.back().push_back(process->self.pid);
    }
    return all;
  }

  std::vector<Process> processes;
  std::vector<Attempt> attempts;
};

TEST(Attempts, TwoJobsAtOnceAreNotMixedEvenWithFilesMissing) {
  EXPECT_THAT(Formed({{0, 2, 7}, {0, 2, 8}, {1, 2, 8}, {1, 2, 7}}).pids(),
              ElementsAre(ElementsAre(100, 103), ElementsAre(101, 102)));
  EXPECT_THAT(Formed({{0, 2, 7}, {1, 2, 8}}).pids(), ElementsAre(ElementsAre(100), ElementsAre(101)));
}

TEST(Attempts, AFixedCommunicatorIdDoesNotJoinTwoRuns) {
  const Spec later{.rank = 0, .world = 2, .id = 7, .start = 100};
  Spec later_peer = later;
  later_peer.rank = later_peer.place = 1;
  EXPECT_THAT(Formed({{0, 2, 7}, {1, 2, 7}, later, later_peer}).pids(),
              ElementsAre(ElementsAre(100, 101), ElementsAre(102, 103)));
  EXPECT_THAT(Formed({{0, 2, 7}, later, later_peer}).pids(), ElementsAre(ElementsAre(100), ElementsAre(101, 102)));
}

TEST(Attempts, AgentsWithDifferentRestartCountsAreNotSplit) {
  const Formed formed(
      {{.rank = 0, .world = 2, .id = 7, .restarts = 2}, {.rank = 1, .world = 2, .id = 7, .restarts = 0, .parent = 2}});
  EXPECT_EQ(formed.attempts.size(), 1);
}

TEST(Attempts, ARankWithTheIdOfAnEarlierAttemptStaysWithItsPeers) {
  constexpr auto kJoining = format::CommunicatorState::kJoining;
  const Spec root{.rank = 0, .world = 2, .id = 8, .start = 22, .job = "j", .restarts = 1, .state = kJoining};
  const Spec stale{.rank = 1, .world = 2, .id = 7, .start = 20, .job = "j", .restarts = 1, .state = kJoining};
  const Spec first{.rank = 0, .world = 2, .id = 7, .job = "j", .restarts = 0};
  const Formed formed({root, stale, first, {.rank = 1, .world = 2, .id = 7, .job = "j", .restarts = 0}});
  ASSERT_THAT(formed.pids(), ElementsAre(ElementsAre(102, 103), ElementsAre(100, 101)));
  EXPECT_EQ(formed.attempts[1].group_of(formed.processes[1].communicators[0])->earlier_attempt, 1);
  // A log holds no record of a rank that was killed, nor perhaps of the earlier attempt at all.
  EXPECT_THAT(Formed({root, stale, first}).pids(), ElementsAre(ElementsAre(102), ElementsAre(100, 101)));
  EXPECT_THAT(Formed({root, stale}).pids(), ElementsAre(ElementsAre(100, 101)));
}

TEST(Attempts, ProcessesThatClaimEachOtherAsParentsAreStillRead) {
  EXPECT_THAT(Formed({{.parent = 101}, {.parent = 100}, {.parent = 102}}).attempts, ::testing::SizeIs(2));
}

TEST(Attempts, ARestartIsTheNextAttemptAndARerunIsAnotherJob) {
  const Formed formed({{.rank = 0, .world = 1, .id = 7, .restarts = 0},
                       {.rank = 0, .world = 1, .id = 8, .start = 20, .restarts = 1},
                       {.rank = 0, .world = 1, .id = 9, .start = 40, .restarts = 0}});
  EXPECT_EQ(formed.attempts.at(1).number, 2);
  EXPECT_EQ(formed.attempts.at(1).job, formed.attempts.at(0).job);
  EXPECT_EQ(formed.attempts.at(2).number, 1);
  EXPECT_NE(formed.attempts.at(2).job, formed.attempts.at(0).job);
}

TEST(Attempts, TheLaunchersCountNumbersAnAttemptWhoseForerunnersAreMissing) {
  const Formed formed({{.rank = 0, .world = 1, .job = "j", .restarts = 2},
                       {.rank = 0, .world = 1, .start = 20, .job = "j", .restarts = 0},
                       {.rank = 0, .world = 1, .start = 40, .job = "j", .restarts = INT32_MAX}});
  EXPECT_EQ(formed.attempts.at(0).number, 3);
  EXPECT_EQ(formed.attempts.at(1).number, 4);
  EXPECT_GT(formed.attempts.at(2).number, 4);
}

TEST(Attempts, UnnamedJobsThatJoinedNothingAreKeptApartByTheirLaunchers) {
  const Formed formed({{.rank = 0, .world = 2, .start = 1, .parent = 1},
                       {.rank = 1, .world = 2, .start = 2, .parent = 2},
                       {.rank = 1, .world = 2, .start = 3, .parent = 1},
                       {.rank = 0, .world = 2, .start = 4, .parent = 2}});
  EXPECT_THAT(formed.pids(), ElementsAre(ElementsAre(100, 102), ElementsAre(103, 101)));
}

TEST(Attempts, AFailedWorkerWithoutARankTakesTheOnePlaceThatItsPeersWaitFor) {
  const Spec failed{.status = 1};
  Spec waiting{.id = 7, .place = 1, .size = 2, .state = format::CommunicatorState::kJoining};
  EXPECT_THAT(Formed({waiting, failed}).pids(), ElementsAre(ElementsAre(101, 100)));
  EXPECT_EQ(Formed({waiting, {.parent = 2, .status = 1}}).attempts.size(), 2);
  waiting.size = 3;
  const Formed two_places({waiting, failed});
  EXPECT_EQ(two_places.attempts.at(0).rank_of(two_places.processes[1]), dossier::kNoRank);
  waiting.state = format::CommunicatorState::kReady;
  EXPECT_EQ(Formed({waiting, failed}).attempts.size(), 2);
}

TEST(Attempts, WorkersThatWereEndedOverAPeersEarlyFailureAreNoJobsOfTheirOwn) {
  const Spec ended{.ending = format::Ending::kSignaled, .status = 15};
  const Formed formed({ended, {.start = 2, .status = 1}});
  ASSERT_THAT(formed.pids(), ElementsAre(ElementsAre(101)));
  EXPECT_EQ(formed.attempts[0].rank_of(formed.processes[1]), dossier::kNoRank);
  EXPECT_EQ(Formed({ended, {.start = 100, .status = 1}}).attempts.size(), 2);
  EXPECT_EQ(Formed({{}, {.status = 1}}).attempts.size(), 2);
  EXPECT_EQ(Formed({{.status = 1}, {.status = 1}}).attempts.size(), 2);
}

TEST(Attempts, ARankThatNeverJoinedIsPlacedByItsLauncher) {
  const Formed formed({{.rank = 0, .world = 3, .id = 7, .state = format::CommunicatorState::kJoining}, {1, 3}});
  EXPECT_THAT(formed.pids(), ElementsAre(ElementsAre(100, 101)));
  EXPECT_THAT(formed.attempts[0].missing_ranks, ElementsAre(2));
}

TEST(Attempts, LaunchersAndHelpersStandBy) {
  const Formed formed(
      {{.rank = 0, .world = 3, .id = 7, .parent = 50}, {.pid = 50}, {.rank = 1, .world = 3, .parent = 100}});
  EXPECT_THAT(formed.pids(), ElementsAre(ElementsAre(100)));
  EXPECT_EQ(formed.attempts[0].bystanders.size(), 2);
}

TEST(Attempts, RanksComeFromTheCommunicatorWhereTheLaunchersDoNotHold) {
  for (const int inherited : {-1, 0}) {
    const Formed formed({{inherited, 1, 7, 1, 2}, {inherited, 1, 7, 0, 2}});
    EXPECT_THAT(formed.pids(), ElementsAre(ElementsAre(101, 100)));
    EXPECT_EQ(formed.attempts[0].ranks_seen(), 2);
  }
}

TEST(Attempts, OneProcessMayHoldSeveralRanks) {
  JournalBuilder journal(-1, -1);
  for (const uint32_t gpu : {1, 2}) {
    journal.add(
        format::Communicator{.serial = gpu, .id = 7, .rank = static_cast<int>(gpu) - 1, .size = 2, .context = gpu});
  }
  std::vector<Process> processes{journal.load()};
  const Attempt attempt = dossier::form_attempts(processes).at(0);
  EXPECT_EQ(attempt.ranks_seen(), 2);
  EXPECT_EQ(attempt.rank_of(processes[0], 2), 1);
}

TEST(Logs, RecordsAreFoundUnderAnyPrefixAndAcrossPieces) {
  const auto line = [](int pid) {
    return R"(ncclguard: {"state":1,"time":5,"process":[[)" + std::to_string(pid) + "]]}";
  };
  const std::string log = "3: " + line(1) + "\n[default0]:" + line(2) + "\r\n" + std::string(1'000'000, 'x') +
                          "\x1b[36m(Worker pid=7)\x1b[0m " + line(3) + " [repeated 2x across cluster]\n" +
                          R"({"log":"ncclguard: {\"state\":1,\"process\":[[4]]}\n","stream":"stderr"})" +
                          "\nncclguard: a line of facts\n2025-01-01T00:00:00Z stderr F " + line(5);
  for (const size_t piece : {size_t{7}, size_t{4096}, log.size()}) {
    std::vector<uint32_t> pids;
    dossier::LogScanner scanner(
        [&](std::string_view record) { pids.push_back(dossier::load_state_record(record, "log").self.pid); });
    for (size_t at = 0; at < log.size(); at += piece) scanner.feed(std::string_view(log).substr(at, piece));
    scanner.finish();
    EXPECT_THAT(pids, ElementsAre(1, 2, 3, 4, 5));
  }
}

// As long as the shim's, and alike enough that the start of one and the end of another are JSON too.
std::string long_line(int pid) {
  const std::string record = fmt::format(R"({{"state":1,"process":[[{}]],"texts":["{}"])", pid,
                                         std::string(3500, static_cast<char>('a' + pid)));
  return fmt::format(R"(ncclguard: {},"sum":"{:08x}"}})", record, format::state::sum(record)) + "\n";
}

// The lines of ranks 1 and 2 in pieces of that size, taking turns.
std::string interleaved(size_t size, const std::function<std::string(int, std::string)>& print) {
  std::string log;
  for (size_t at = 0; at < long_line(1).size(); at += size) {
    for (const int rank : {1, 2}) log += print(rank, long_line(rank).substr(at, size));
  }
  return log;
}

std::vector<std::string> scanned(const std::string& log, size_t garbled = 0) {
  std::vector<std::string> lines;
  dossier::LogScanner scanner(
      [&](std::string_view record) { lines.push_back(fmt::format("ncclguard: {}\n", record)); });
  scanner.feed(log);
  scanner.finish();
  EXPECT_EQ(scanner.garbled(), garbled);
  return lines;
}

TEST(Logs, RecordsThatALauncherCutAndMixedAreMended) {
  const auto labelled = [](int rank, const std::string& piece) {
    return fmt::format("{:2}: {}{}11: another\n", rank, piece, piece.ends_with('\n') ? "" : "\n");
  };
  const auto tagged = [](int rank, const std::string& piece) { return fmt::format("[1,{}]<stderr>:{}", rank, piece); };
  const auto bare = [](int rank, const std::string& piece) { return piece + (rank == 1 ? "another\n" : ""); };
  for (const std::string& log : {interleaved(1024, labelled), interleaved(2000, tagged), interleaved(1024, bare)}) {
    EXPECT_THAT(scanned(log), ElementsAre(long_line(1), long_line(2)));
  }
}

TEST(Logs, OneRecordsStartWithAnothersEndIsNotBelieved) {
  const std::string spliced = long_line(1).substr(0, 2000) + long_line(2).substr(2000);
  EXPECT_THAT(scanned(spliced + long_line(3), 1), ElementsAre(long_line(3)));
}

TEST(Logs, BadRecordsAreRefused) {
  for (const char* text :
       {R"({"state":1,"process":[[1)", R"({"state":2})", R"({"state":1})", R"({"state":1,"process":[["x"]]})", "[]"}) {
    EXPECT_THROW(dossier::load_state_record(text, "log"), dossier::Unreadable) << text;
  }
}

TEST(Printable, KeepsTextAndDefusesTheRest) {
  EXPECT_EQ(report::printable("tr\xc3\xa4in <b>.py"), "tr\xc3\xa4in <b>.py");
  EXPECT_EQ(report::printable("\x1b[2J\n\xff\xc2\x9b\xc0\xaf\xe2\x82"), R"(\x1b[2J\n\xff\xc2\x9b\xc0\xaf\xe2\x82)");
  EXPECT_EQ(report::printable("\xc3\xa4\xc3\xa4\xc3\xa4", 3), "\xc3\xa4\xc3\xa4...");
}

}  // namespace
}  // namespace ncclguard::testing
