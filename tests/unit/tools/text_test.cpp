// The layout of the text report.
#include <gmock/gmock.h>

#include <sstream>

#include "report/report.h"
#include "support/job_builder.h"
#include "symbols/symbolizer.h"

namespace ncclguard::testing {
namespace {

using ::testing::HasSubstr;

std::string text_of(const Judged& judged, const dossier::Dossier& dossier = {}) {
  symbols::Symbolizer symbolizer;
  return report::render_text({dossier, judged.diagnosis, symbolizer});
}

TEST(Text, PathsBelowTheJobsDirectoryAreRelative) {
  JobBuilder job(1);
  job.journal(0).self.directory = job.journal(0).text("/home/a b/run");
  Judged judged = job.judge();
  judged.diagnosis.verdict.summary = "at /home/a b/run/train.py:1";
  judged.diagnosis.verdict.evidence = {{"launched", "/home/a b/run/model/net.py:2, /home/a b/run2/net.py:3"}};
  EXPECT_THAT(text_of(judged), HasSubstr(" at train.py:1\n  launched  model/net.py:2, /home/a b/run2/net.py:3\n"));
}

TEST(Text, TheFullestReportFitsFortyRowsAndKeepsItsAdvice) {
  constexpr size_t kColumns = 120;
  const std::string endless(2000, 'x');
  Judged judged = JobBuilder(64).judge();
  diagnosis::Finding& verdict = judged.diagnosis.verdict;
  verdict.summary = endless;
  verdict.evidence.assign(18, {"label", endless});
  verdict.candidates.assign(64, {.title = endless});
  for (int rank = 0; rank < 64; ++rank) verdict.where.push_back({rank, &judged.processes.at(rank)});
  verdict.next = std::string(200, 'y');
  judged.diagnosis.findings.assign(20, {.kind = diagnosis::Kind::kHostCrash, .summary = endless});
  dossier::Dossier dossier;
  dossier.gaps.assign(20, {endless, endless});
  std::istringstream text(text_of(judged, dossier));
  size_t rows = 0;
  for (std::string line; std::getline(text, line);) rows += (line.size() + kColumns - 1) / kColumns;
  EXPECT_LE(rows, 40U);
  EXPECT_THAT(text.str(), HasSubstr(verdict.next + "\n"));
}

}  // namespace
}  // namespace ncclguard::testing
