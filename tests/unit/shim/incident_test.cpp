#include "incident/incident.h"

#include <gmock/gmock.h>

#include <memory>
#include <string>

#include "incident/table.h"
#include "publish/state_record.h"
#include "publish/summary.h"
#include "safe/system.h"
#include "shim/fresh_journal.h"

namespace ncclguard::incident {
namespace {

using format::Collective;
using format::Incident;
using format::Launch;
using format::Stream;
using Kind = format::IncidentKind;
using journal::intern;
using ::testing::HasSubstr;
using ::testing::Not;

class Incidents : public FreshJournal {
 protected:
  static Incident breach(int64_t offset) {
    return {.kind = Kind::kBreach, .breach = {.kind = format::BreachKind::kRedZone, .offset = offset, .bytes = 4}};
  }
  static Incident error(std::string_view message) {
    return {.kind = Kind::kNcclError, .code = 2, .message = journal::store_text(message)};
  }
  static std::string described(const Incident& incident) {
    safe::Buffer<4096> out;
    publish::describe(out, "", incident);
    return std::string(out.view());
  }
  static std::string state() {
    const auto record = std::make_unique<publish::StateRecord>();
    record->take();
    return std::string(record->line());
  }
};

TEST_F(Incidents, OnlyTheSameIncidentIsFolded) {
  const Incident* first = record(breach(0));
  EXPECT_EQ(record(breach(0)), nullptr);
  EXPECT_EQ(first->repeats, 1U);
  EXPECT_NE(record(breach(8)), nullptr);
  EXPECT_NE(record(error("no route")), nullptr);
  EXPECT_NE(record(error("no memory")), nullptr);
  EXPECT_EQ(record(error("no route")), nullptr);
}

TEST_F(Incidents, AnErrorAfterARecoveryIsNew) {
  const Incident* first = record(error("no route"));
  mark_recovered(Kind::kNcclError);
  EXPECT_FALSE(has_unrecovered_incident());
  const Incident* second = record(error("no route"));
  ASSERT_NE(second, nullptr);
  EXPECT_EQ(first->flags, format::kRecovered);
  EXPECT_EQ(second->flags, 0U);
}

TEST_F(Incidents, AFloodLeavesRoomForTheAssertAndTheDeath) {
  int64_t offset = 0;
  while (record(breach(offset)) != nullptr) ++offset;
  EXPECT_GT(offset, 100);
  EXPECT_NE(record({.kind = Kind::kDeviceAssert}), nullptr);
  while (record({.kind = Kind::kAbort, .flags = format::kRescued}) != nullptr) {
  }
  EXPECT_NE(record({.kind = Kind::kDeviceAssert, .message = intern("another")}), nullptr);
  EXPECT_NE(record({.kind = Kind::kSignal}), nullptr);
}

TEST_F(Incidents, RecoveredOnesGiveWayInALongJob) {
  const Incident* lasting = record(breach(0));
  for (int stall = 0; stall < 1000; ++stall) {
    ASSERT_NE(record({.kind = Kind::kStall}), nullptr);
    mark_recovered(Kind::kStall);
  }
  EXPECT_NE(record(breach(8)), nullptr);
  EXPECT_EQ(lasting->kind, Kind::kBreach);
}

TEST_F(Incidents, AFaultNamesEachFrontierAtTheJobsOwnLine) {
  add(Stream{.id = 1, .context = 1, .submitted = 4, .finished = 1});
  add(Stream{.id = 2, .context = 2, .submitted = 1});
  const format::Site site = python_site("/env/site-packages/torch/ops.py", 5, python_site("train.py", 88));
  append(Launch{.ordinal = 1, .stream = 1, .name = intern("finished")});
  append(Launch{.ordinal = 2, .stream = 1, .kind = format::LaunchKind::kWait});
  append(Launch{.ordinal = 3, .stream = 1, .name = intern("_ZN2at5indexEv"), .site = site});
  append(Launch{.ordinal = 4, .stream = 1, .name = intern("queued")});
  append(Launch{.ordinal = 1, .stream = 2, .name = intern("other_gpu")});
  const std::string text = described({.kind = Kind::kFault, .code = 710, .context = 1});
  EXPECT_THAT(text, HasSubstr("stream 1, launch 3: at::index, from train.py:88 in step\n"));
  EXPECT_THAT(text, Not(::testing::ContainsRegex("queued|other_gpu")));
}

TEST_F(Incidents, AWrittenInputNamesWhatRanMeanwhile) {
  append(Launch{.time = 5, .stream = 2, .name = intern("earlier")});
  const uint64_t operation = append(Collective{.time = 10, .number = 7, .count = 64, .stream = 1});
  append(Launch{.time = 11, .stream = 1, .name = intern("ordered")});
  append(Launch{.time = 12, .stream = 2, .name = intern("refill"), .site = python_site("train.py", 40)});
  const std::string text = described({.kind = Kind::kBreach,
                                      .collective = operation,
                                      .breach = {.kind = format::BreachKind::kInputWritten, .offset = 128}});
  for (const char* part : {"input buffer", "offset 128", "all-reduce 7", "meanwhile: refill, from train.py:40"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  EXPECT_THAT(text, Not(::testing::ContainsRegex("earlier|ordered")));
}

TEST_F(Incidents, TheStateRecordOfAHugeProcessFitsAndKeepsWhatDecides) {
  const std::string noise(3000, '\x1b');
  journal::process().node = journal::process().job = intern(noise);
  for (uint32_t id = 1; id <= 500; ++id) {
    add(Stream{.id = id, .submitted = 1, .tagged = 1});
    add(format::Communicator{.serial = id, .id = UINT64_MAX - id});
    append(Launch{.ordinal = 1, .stream = id, .name = intern(std::to_string(id) + noise)});
    append(Collective{
        .group = id, .communicator = id, .stream = id, .ordinal = 1, .state = format::CollectiveState::kLaunched});
  }
  append(format::Fact{.time = safe::now(), .key = intern("xid.GPU-1.79"), .value = intern("1")});
  record(error("NET/IB: retry exceeded " + noise));
  const std::string line = state();
  EXPECT_LE(line.size(), format::state::kLongestLine);
  EXPECT_GT(line.size(), format::state::kLongestLine * 3 / 4);
  EXPECT_THAT(line, ::testing::ContainsRegex("]],\"sum\":\"[0-9a-f]{8}\"}\n$"));
  for (const char* part : {"\"cut\":true", "xid.GPU-1.79", "NET/IB: retry exceeded"})
    EXPECT_THAT(line, HasSubstr(part));
}

TEST_F(Incidents, TheStateRecordReachesBackToTheOldestUnfinishedCollective) {
  add(Stream{.id = 1, .submitted = 900, .finished = 99});
  add(format::Communicator{.serial = 1});
  for (uint64_t number = 1; number <= 900; ++number) {
    append(Collective{.group = number,
                      .number = number,
                      .communicator = 1,
                      .stream = 1,
                      .ordinal = number,
                      .state = format::CollectiveState::kLaunched});
  }
  const std::string line = state();
  for (const char* row : {"[99,99,1,99,", "[100,100,1,100,", "[900,900,1,900,"}) EXPECT_THAT(line, HasSubstr(row));
  EXPECT_THAT(line, HasSubstr("\"cut\":false"));
}

TEST_F(Incidents, LateEvidenceChangesTheDigest) {
  record(error("no route"));
  const uint64_t at_first = publish::evidence_digest();
  record(error("no route"));
  append(format::Fact{.key = intern("host.shm_free"), .value = intern("1")});
  EXPECT_EQ(publish::evidence_digest(), at_first);
  append(format::Fact{.key = intern("xid.GPU-1.43"), .value = intern("1")});
  const uint64_t with_xid = publish::evidence_digest();
  EXPECT_NE(with_xid, at_first);
  record({.kind = Kind::kDeviceAssert, .message = intern("index out of bounds")});
  EXPECT_NE(publish::evidence_digest(), with_xid);
}

}  // namespace
}  // namespace ncclguard::incident
