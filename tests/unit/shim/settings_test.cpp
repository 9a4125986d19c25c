#include "ncclguard/settings.h"

#include <gtest/gtest.h>

#include <string>

namespace ncclguard::settings {
namespace {

Value parsed(Index index, std::string_view text) { return parse(kTable[index], text); }

TEST(Settings, EveryDefaultIsValid) {
  for (const Setting& setting : kTable) EXPECT_TRUE(parse(setting, "")) << setting.variable;
  EXPECT_EQ(parsed(kKEEP, " "), uint64_t{2} << 30);
}

TEST(Settings, KeywordsIgnoreCaseAndSpace) {
  EXPECT_EQ(parsed(kTAGS, " Exact\n"), 1U);
  EXPECT_EQ(parsed(kGRACE, "FOREVER"), kForever);
  EXPECT_EQ(parsed(kDISABLE, "True"), 1U);
  EXPECT_EQ(parsed(kDISABLE, "off"), 0U);
  for (const char* bad : {"exac", "exactly", "launch|exact", "1"}) EXPECT_FALSE(parsed(kTAGS, bad)) << bad;
}

TEST(Settings, Seconds) {
  EXPECT_EQ(parsed(kSTALL, "0"), 0U);
  EXPECT_EQ(parsed(kSTALL, "1.25"), 1'250'000'000U);
  for (const char* bad : {"-1", "1e3", "1,5", "5s", "nan", "forever", "1.2.3", "99999999999"}) {
    EXPECT_FALSE(parsed(kSTALL, bad)) << bad;
  }
}

TEST(Settings, Sizes) {
  EXPECT_EQ(parsed(kKEEP, "1000"), 1000U);
  EXPECT_EQ(parsed(kKEEP, "1.5k"), 1536U);
  EXPECT_EQ(parsed(kKEEP, "3 MiB"), 3U << 20);
  for (const char* bad : {"G", "-2G", "2P", "99999999T"}) EXPECT_FALSE(parsed(kKEEP, bad)) << bad;
}

TEST(Settings, Policies) {
  EXPECT_EQ(parsed(kON_ABORT, "EXIT:255"), 255U);
  EXPECT_EQ(parsed(kON_ABORT, "abort"), kPolicyAbort);
  for (const char* bad : {"exit", "exit:", "exit:256", "exit:-1", "exit:1x"})
    EXPECT_FALSE(parsed(kON_ABORT, bad)) << bad;
}

TEST(Settings, Signals) {
  for (const char* good : {"USR1", "sigusr1", "10"}) EXPECT_EQ(parsed(kNOTIFY, good), uint64_t{SIGUSR1}) << good;
  EXPECT_EQ(parsed(kNOTIFY, "40"), 40U);
  for (const char* bad : {"KILL", "9", "SEGV", "SIG", "32", "65"}) EXPECT_FALSE(parsed(kNOTIFY, bad)) << bad;
}

TEST(Settings, TextsHaveALimit) {
  EXPECT_TRUE(parsed(kDIR, std::string(kLongestText, 'a')));
  EXPECT_FALSE(parsed(kDIR, std::string(kLongestText + 1, 'a')));
}

}  // namespace
}  // namespace ncclguard::settings
