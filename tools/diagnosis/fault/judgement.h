// Which operation caused one fault, and on what grounds.
#pragma once

#include <vector>

#include "diagnosis/fault/suspect.h"
#include "dossier/attempt.h"

namespace ncclguard::diagnosis::fault {

enum class Basis {
  kNoSuspect,  // no recorded operation can have caused it
  kUndecided,
  kRanking,  // the first candidate outweighs the others
  kAlone,    // nothing else was pending
  kStreamWrites,
  kAssertText,
  kCoreDump,
};

// Its candidates point into its windows, so it can only be moved.
struct Judgement {
  Judgement() = default;
  Judgement(Judgement&&) = default;
  Judgement& operator=(Judgement&&) = default;

  std::vector<Window> windows;  // those that hold any operation that can fault
  // Likeliest first. Launches of one kernel from one site on one stream count as one.
  std::vector<Suspect> candidates;
  Basis basis = Basis::kNoSuspect;

  bool proved() const { return basis >= Basis::kStreamWrites; }
  // Null where the evidence does not decide.
  const Suspect* culprit() const { return basis >= Basis::kRanking && !candidates.empty() ? &candidates[0] : nullptr; }
};

Judgement judge(const dossier::Attempt& attempt, const Scene& scene);

}  // namespace ncclguard::diagnosis::fault
