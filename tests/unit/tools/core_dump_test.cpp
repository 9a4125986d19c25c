#include "symbols/core_dump.h"

#include <elf.h>
#include <gmock/gmock.h>
#include <zlib.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "dossier/bytes.h"

namespace ncclguard::symbols {
namespace {

std::string fixture(const std::string& name) {
  gzFile file = gzopen(("tests/fixtures/core_dumps/" + name + ".core.gz").c_str(), "rb");
  if (file == nullptr) throw std::runtime_error("run this test from the project's root");
  std::string bytes(1 << 20, '\0');
  bytes.resize(gzread(file, bytes.data(), bytes.size()));
  gzclose(file);
  return bytes;
}

// Calls `change` for each section header of that type.
template <class Change>
void edit_sections(std::string& dump, uint32_t type, Change change) {
  Elf64_Ehdr header;
  std::memcpy(&header, dump.data(), sizeof(header));
  for (size_t index = 0; index < header.e_shnum; ++index) {
    Elf64_Shdr section;
    char* place = &dump[header.e_shoff + index * sizeof(section)];
    std::memcpy(&section, place, sizeof(section));
    if (section.sh_type == type) change(section);
    std::memcpy(place, &section, sizeof(section));
  }
}
constexpr uint32_t kGridTable = SHT_LOUSER + 12;
constexpr uint32_t kThreadTable = SHT_LOUSER + 15;

TEST(CoreDump, NamesTheExceptionKernelBlockThreadAndPc) {
  struct Known {
    const char *file, *exception, *kernel;
    uint64_t pc_offset;
  };
  for (const Known& known : {Known{"read", "warp illegal address", "_Z6k_readPii", 0x90},
                             Known{"misaligned", "warp misaligned address", "_Z5k_misPii", 0xb0},
                             Known{"trap", "trap", "_Z6k_trapPii", 0x70}}) {
    const CoreFault fault = parse_core_dump(fixture(known.file));
    EXPECT_EQ(fault.exception, known.exception);
    EXPECT_EQ(fault.kernel, known.kernel);
    EXPECT_EQ(fault.function, known.kernel);
    EXPECT_EQ(fault.pc_offset, known.pc_offset);
    EXPECT_EQ(fault.grid_size, Triple({8, 1, 1}));
    EXPECT_EQ(fault.block_size, Triple({64, 1, 1}));
    EXPECT_EQ(fault.block, Triple({3, 0, 0}));
    EXPECT_EQ(fault.thread, Triple({5, 0, 0}));
    EXPECT_EQ(fault.threads, 1U);
  }
}

TEST(CoreDump, CountsTheThreadsThatFailedTogether) {
  const CoreFault fault = parse_core_dump(fixture("assert"));
  EXPECT_EQ(fault.exception, "warp assert");
  EXPECT_EQ(fault.kernel, "_Z8k_assertPii");
  EXPECT_EQ(fault.thread, Triple({0, 0, 0}));
  EXPECT_EQ(fault.threads, 2U);
}

TEST(CoreDump, AWarpThatHasExitedLeavesOnlyItsKernel) {
  std::string dump = fixture("read");
  edit_sections(dump, kThreadTable, [](Elf64_Shdr& section) { section.sh_size = 0; });
  const CoreFault fault = parse_core_dump(dump);
  EXPECT_EQ(fault.kernel, "_Z6k_readPii");
  EXPECT_EQ(fault.exception, "warp illegal address");
  EXPECT_FALSE(fault.block || fault.thread || fault.grid_size);
}

TEST(CoreDump, TheGridOfAnotherKernelIsNotBlamed) {
  std::string dump = fixture("read");
  constexpr size_t kSecondByteOfEntry = 25;
  edit_sections(dump, kGridTable, [&](Elf64_Shdr& section) { dump[section.sh_offset + kSecondByteOfEntry] = '\xc2'; });
  const CoreFault fault = parse_core_dump(dump);
  EXPECT_EQ(fault.kernel, "_Z6k_readPii");
  EXPECT_FALSE(fault.block || fault.thread || fault.grid_size);
}

TEST(CoreDump, RefusesADumpThatIsCutShortOrHoldsNoFault) {
  std::string dump = fixture("trap");
  for (const size_t size : {size_t{0}, size_t{40}, dump.size() / 2, dump.size() - 1000}) {
    EXPECT_THROW(parse_core_dump(dump.substr(0, size)), dossier::Unreadable) << size;
  }
  edit_sections(dump, kThreadTable, [](Elf64_Shdr& section) { section.sh_size = 0; });
  EXPECT_THROW(parse_core_dump(dump), dossier::Unreadable);
}

TEST(CoreDump, IsReadFromBesideTheJournalUpToALimit) {
  std::string folder = ::testing::TempDir() + "core-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  dossier::Process process;
  process.path = folder + "/journal";
  EXPECT_FALSE(read_core_dump(process));
  std::ofstream(folder + "/gpu.core") << fixture("read");
  EXPECT_EQ(read_core_dump(process).value().kernel, "_Z6k_readPii");
  std::filesystem::resize_file(folder + "/gpu.core", (uint64_t{2} << 30) + 1);
  EXPECT_THAT([&] { read_core_dump(process); },
              ::testing::ThrowsMessage<dossier::Unreadable>(::testing::HasSubstr("larger than 2 GiB")));
  std::remove((folder + "/gpu.core").c_str());
  std::remove(folder.c_str());
}

}  // namespace
}  // namespace ncclguard::symbols
