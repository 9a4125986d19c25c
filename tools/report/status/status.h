// What a job is doing now, for `status` and `watch`. Its strings may hold raw bytes from the job.
#pragma once

#include <cmath>

#include "analysis/activity.h"
#include "report/report.h"

namespace ncclguard::report {

// Where a main thread stands. Processes with the same stack share one.
struct PresentLine {
  std::optional<SourceSite> site;
  std::string line;    // as site_line gives it
  std::string inside;  // as inside_line gives it
};

struct ProcessStatus : Activity {
  const PresentLine* at;
};

// Processes in one state, at one line, that wait for the same ranks. All that are running are one group.
struct LikeRanks {
  std::vector<const ProcessStatus*> members;  // never empty
  std::vector<int> ranks;
};

struct Status {
  Status(const Report& its_report, WallTime its_time);
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;

  const Report& report;
  WallTime time;
  Condition condition = Condition::kRunning;
  format::Pace pace;
  Nanos idle = 0;  // since any rank made progress
  Nanos age = 0;   // of the oldest record of a process that has not ended
  std::vector<ProcessStatus> processes;
  std::vector<LikeRanks> groups;  // those that hold up the others first
  // Those for which an overdue rank waits, directly or not, and that wait for nobody themselves.
  std::vector<const ProcessStatus*> awaited;
  std::vector<const Description*> stragglers;

  // Each value that some process has.
  std::set<std::string> versions;
  std::map<std::string, std::set<std::string>> settings;  // by variable; only those that were set

  bool is_alive() const { return condition < Condition::kEnded; }

 private:
  std::map<std::string, PresentLine> lines_;
};

// To the millisecond.
inline double seconds(Nanos duration) { return std::round(static_cast<double>(duration) / 1e6) / 1e3; }

std::string status_headline(const Status& status);  // printable
std::string status_text(const Status& status);
std::string status_json(const Status& status);
std::string status_metrics(const Status& status);  // Prometheus's text format

}  // namespace ncclguard::report
