// The program that --on-verdict names.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <string>

#include "cli/children.h"
#include "report/report.h"

namespace ncclguard::cli {

class VerdictHook {
 public:
  // Refuses a program that cannot be run.
  explicit VerdictHook(std::string program);

  // Runs the program, unless it has been run for this verdict on this attempt, here or in a forked process. While the
  // job lives its first signs of trouble may mislead, so a verdict must then have stood for a moment.
  void tell(const report::Report& report, bool is_final);

 private:
  using Clock = std::chrono::steady_clock;
  struct Told {
    dossier::WallTime attempt = 0;  // when it started
    uint64_t verdict = 0;
  };
  struct Memory {
    std::array<Told, 256> told;
    size_t count = 0;
  };

  void run(const std::string& input) const;

  std::string program_;
  Shared<Memory> memory_;
  std::map<dossier::WallTime, std::pair<uint64_t, Clock::time_point>> first_seen_;  // by attempt
};

}  // namespace ncclguard::cli
