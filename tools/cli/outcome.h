// What a command of `run --report` has left, and the verdict on it.
#pragma once

#include <vector>

#include "cli/supervise.h"
#include "dossier/dossier.h"
#include "verdict/verdict.h"

namespace ncclguard::cli {

struct OwnRuns {
  dossier::Dossier dossier;
  std::vector<const dossier::Attempt*> attempts;  // the command's, oldest first; empty if it left no dossier here

  // Without those that used no GPU, unless none did.
  std::vector<const dossier::Attempt*> with_gpu_use() const;
};

// Reads what that command, running or ended, has left where the shim would put it. Trims the journals of its processes
// that were killed.
OwnRuns read_own_runs(const Ended& command);

// For a command that has ended and has attempts.
diagnosis::Diagnosis diagnose_command(OwnRuns& own, const Ended& ended, symbols::Symbolizer& symbolizer);

}  // namespace ncclguard::cli
