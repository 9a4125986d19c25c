// What the shim still records once a table is full.
#include <algorithm>
#include <string>
#include <thread>

#include "health/facts_source.h"
#include "journal/journal.h"
#include "progress/blocking_call.h"
#include "shim/fresh_journal.h"

namespace ncclguard {
namespace {

using FullTables = FreshJournal;

bool has_fact(std::string_view key) {
  return std::ranges::any_of(journal::used_slots<format::Fact>(),
                             [&](const format::Fact& fact) { return journal::text(fact.key) == key; });
}

TEST_F(FullTables, AnXidFindsRoomBehindAnyNumberOfOtherFacts) {
  health::FactWriter writer;
  for (int index = 0; index < 2000; ++index) writer.set("env.NCCL_" + std::to_string(index), "1");
  for (int index = 0; journal::intern(std::to_string(index) + std::string(4000, '.')) != 0;) ++index;
  for (int index = 0; journal::intern(std::to_string(index)) != 0;) ++index;
  writer.set("xid.GPU-1.79", "1");
  EXPECT_TRUE(has_fact("xid.GPU-1.79"));
  EXPECT_EQ(journal::coverage().overflowed, bit(format::SectionKind::kText));

  for (int index = 0; index < 200; ++index) writer.set("xid.GPU-2." + std::to_string(index), "1");
  EXPECT_NE(journal::coverage().overflowed & bit(format::SectionKind::kFacts), 0U);
}

// Whether the call of a new thread is on record.
bool records_a_call(format::Text call) {
  bool recorded = false;
  std::jthread([&] {
    const progress::BlockingCall inside(call, 0);
    recorded = std::ranges::count(journal::used_slots<format::Thread>(), call, &format::Thread::call) == 1;
  }).join();
  return recorded;
}

TEST_F(FullTables, AThreadBorrowsASlotThatIdleThreadsCannotHold) {
  const auto slots = journal::slots<format::Thread>();
  for (format::Thread& held : slots.first(slots.size() - 1)) held.tid = 1;
  EXPECT_TRUE(records_a_call(4));
  EXPECT_TRUE(records_a_call(8)) << "the slot was given back";
  EXPECT_EQ(journal::coverage().overflowed, 0U);
  slots.back().tid = 1;
  EXPECT_FALSE(records_a_call(12));
  EXPECT_EQ(journal::coverage().overflowed, bit(format::SectionKind::kThreads));
}

}  // namespace
}  // namespace ncclguard
