#include <atomic>
#include <cstdlib>
#include <string>
#include <thread>

#include "journal/snapshot.h"
#include "options/options.h"
#include "shim/fresh_journal.h"

namespace ncclguard::journal {
namespace {

using format::Launch;

class Journal : public FreshJournal {
 protected:
  // The file that save_copy writes.
  static std::string copy(Extent extent) {
    options::load();
    std::string path = ::testing::TempDir() + "journal-XXXXXX";
    const safe::Fd folder = safe::open_at(AT_FDCWD, mkdtemp(path.data()), O_DIRECTORY);
    EXPECT_TRUE(save_copy(folder, extent));
    std::string bytes(g_header->file_size, '\0');
    bytes.resize(safe::read_at(safe::open_at(folder.get(), format::kJournalFile, O_RDONLY), bytes).size());
    unlinkat(folder.get(), format::kJournalFile, 0);
    rmdir(path.c_str());
    return bytes;
  }

  template <class Record>
  static std::span<const Record> slots_in(const std::string& file) {
    const auto& where = reinterpret_cast<const format::Header*>(file.data())->sections[size_t(Record::kSection)];
    EXPECT_LE(where.offset + where.capacity * sizeof(Record), file.size());
    return {reinterpret_cast<const Record*>(file.data() + where.offset), where.capacity};
  }
};

TEST_F(Journal, InternsATextOnce) {
  const format::Text first = intern("kernel");
  EXPECT_EQ(intern("kernel"), first);
  EXPECT_NE(intern("kernel2"), first);
  EXPECT_EQ(text(first), "kernel");
  EXPECT_EQ(intern(""), 0U);
}

TEST_F(Journal, ATextIsMaskedBeforeItIsCutAndStillInternedOnce) {
  const std::string warning = "cannot reach https://app:swordfish@store";
  const format::Text first = intern(warning, 30);
  EXPECT_EQ(text(first), "cannot reach https://app:*****");
  EXPECT_EQ(intern(warning, 30), first);
}

TEST_F(Journal, ATokenThatIsRenewedForWeeksStaysMasked) {
  for (int hour = 0; hour < 400; ++hour) {
    const std::string token = std::to_string(hour) + std::string(1000, 'x');
    setenv("SESSION_TOKEN", token.c_str(), 1);
    ASSERT_EQ(text(store_text(token)), std::string(token.size(), '*')) << hour;
  }
  unsetenv("SESSION_TOKEN");
}

TEST_F(Journal, AFullTextSectionStillTakesAnIncidentsText) {
  const format::Text first = intern("first");
  int count = 0;
  while (intern(std::to_string(++count) + std::string(1000, 'x')) != 0) {
  }
  EXPECT_GT(count, 2000);
  EXPECT_EQ(intern("first"), first);
  EXPECT_EQ(text(store_text(std::string(4000, 'y'))).size(), 4000U);
  EXPECT_EQ(text(UINT32_MAX - 3), "");
}

TEST_F(Journal, TheTailHoldsTheNewestRecordsInTheirSlots) {
  constexpr uint64_t kLaunches = 40'003;
  for (uint64_t ordinal = 1; ordinal <= kLaunches; ++ordinal) append(Launch{.ordinal = ordinal});
  const std::string file = copy(Extent::kTail);
  const std::span<const Launch> tail = slots_in<Launch>(file);
  ASSERT_EQ(tail.size(), 256U);
  for (uint64_t seq = kLaunches; seq > kLaunches - tail.size(); --seq) EXPECT_EQ(tail[(seq - 1) % 256].ordinal, seq);
  EXPECT_NE(slots_in<format::Process>(file)[0].flags & format::kCompacted, 0U);
}

TEST_F(Journal, ACopyTakenBesideAWriterHasNoTornRecord) {
  std::atomic<bool> stop{false};
  const auto write = [](uint64_t seq) { append(Launch{.time = seq, .ordinal = seq, .transfer = {seq, seq, seq}}); };
  write(1);
  std::thread writer([&] {
    for (uint64_t seq = 2; !stop; ++seq) write(seq);
  });
  size_t seen = 0;
  for (int round = 0; round < 10; ++round) {
    const std::string file = copy(Extent::kWhole);
    for (const Launch& launch : slots_in<Launch>(file)) {
      seen += launch.seq != 0 ? 1 : 0;
      EXPECT_TRUE(launch.time == launch.seq && launch.transfer.bytes == launch.seq);
    }
  }
  stop = true;
  writer.join();
  EXPECT_GT(seen, 0U);
}

}  // namespace
}  // namespace ncclguard::journal
