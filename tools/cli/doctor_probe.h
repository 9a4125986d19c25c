// Runs tools/doctor/probe.cu under the shim, one bounded process to a check.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "dossier/dossier.h"

namespace ncclguard::cli {

struct ProbeRun {
  bool timed_out = false;
  std::string failure;  // empty if it passed
  std::string output;
  dossier::Dossier dossier;
};

class ProbeRunner {
 public:
  // Takes over this process's environment. Refuses where the program or the shim is missing.
  ProbeRunner(bool simulated, std::chrono::seconds limit);
  ProbeRunner(const ProbeRunner&) = delete;
  ProbeRunner& operator=(const ProbeRunner&) = delete;
  ~ProbeRunner();

  ProbeRun run(const std::vector<std::string>& arguments);

  // The folder with each run's output and dossier, which is otherwise removed.
  const std::string& keep_files();

 private:
  std::string program_;
  std::chrono::seconds limit_;
  std::string folder_;
  bool keep_ = false;
};

}  // namespace ncclguard::cli
