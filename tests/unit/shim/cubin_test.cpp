#include "fault/cubin.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <sstream>

namespace ncclguard::fault {
namespace {

using testing::Contains;
using testing::Not;

constexpr uint64_t kInstructionBytes = 16;

std::string contents_of(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

uint32_t line_with(std::string_view marker) {
  const std::string source = contents_of(LINED_SOURCE);
  return 1 + std::ranges::count(source.substr(0, source.find(marker)), '\n');
}

std::optional<Cubin> open(const std::string& image) { return Cubin::at(reinterpret_cast<uint64_t>(image.data())); }

std::set<uint32_t> lines_of(const Cubin& cubin, const char* kernel) {
  std::set<uint32_t> lines;
  const Elf64_Sym function = cubin.function(kernel).value();
  for (uint64_t offset = 0; offset < function.st_size; offset += kInstructionBytes) {
    const SourceLine found = cubin.line_of(function, offset).value();
    EXPECT_THAT(found.file, testing::EndsWith("tests/unit/shim/lined_kernels.cu"));
    lines.insert(found.line);
  }
  return lines;
}

class CubinOf : public testing::TestWithParam<const char*> {
 protected:
  const std::string image_ = contents_of((std::string(LINED_CUBINS) + GetParam() + ".cubin").c_str());
};

TEST_P(CubinOf, GivesEachKernelItsOwnLines) {
  const Cubin cubin = open(image_).value();
  EXPECT_THAT(lines_of(cubin, "second"), Contains(line_with("[store]")));
  EXPECT_THAT(lines_of(cubin, "second"), Not(Contains(line_with("[atomic]"))));
  EXPECT_THAT(lines_of(cubin, "first"), Not(Contains(line_with("[store]"))));
  EXPECT_FALSE(cubin.function("third"));
  const Elf64_Sym second = cubin.function("second").value();
  EXPECT_FALSE(cubin.line_of(second, second.st_size));
}

TEST_P(CubinOf, GivesTheProgramsInlinedLinesAndTheCallersOfCudas) {
  EXPECT_THAT(lines_of(open(image_).value(), "first"),
              testing::IsSupersetOf({line_with("[helper]"), line_with("[atomic]")}));
}

// Damage can only lead a read astray, and each is checked.
TEST_P(CubinOf, SurvivesDamageToAnyByte) {
  size_t answered = 0;
  for (size_t index = 0; index < image_.size(); ++index) {
    std::string damaged = image_;
    damaged[index] = static_cast<char>(~damaged[index]);
    const std::optional<Cubin> cubin = open(damaged);
    const auto function = cubin ? cubin->function("first") : std::nullopt;
    answered += function && cubin->line_of(*function, kInstructionBytes) ? 1 : 0;
  }
  EXPECT_GT(answered, image_.size() / 2);
  EXPECT_LT(answered, image_.size());
}

// The older architecture has relocations without addends.
INSTANTIATE_TEST_SUITE_P(Architectures, CubinOf, testing::Values("80", "90"));

TEST(Cubin, IsNotFoundWhereNothingCanBeRead) { EXPECT_FALSE(Cubin::at(0x1000)); }

}  // namespace
}  // namespace ncclguard::fault
