// Which operation caused one fault, and on what grounds.
#pragma once

#include "analysis/fault/suspect.h"
#include "analysis/records.h"

namespace ncclguard::diagnosis {

enum class Basis {
  kNoSuspect,  // no recorded operation can have caused it
  kUndecided,
  kRanking,  // the first candidate outweighs the others
  kAlone,    // nothing else was pending
  kStreamWrites,
  kAssertText,
  kPc,
  kCoreDump,
};

// Its candidates point into its windows, so it can only be moved.
struct Attribution {
  Attribution() = default;
  Attribution(Attribution&&) = default;
  Attribution& operator=(Attribution&&) = default;

  std::vector<Window> windows;  // those that hold any operation that can fault
  // Likeliest first. Launches of one kernel from one site on one stream count as one.
  std::vector<Suspect> candidates;
  Basis basis = Basis::kNoSuspect;
  bool may_be_elsewhere = false;  // in work that was not recorded, or in another MPS client's

  bool proved() const { return basis >= Basis::kStreamWrites; }
  // Null where the evidence does not decide.
  const Suspect* culprit() const { return basis >= Basis::kRanking && !candidates.empty() ? &candidates[0] : nullptr; }
  // A free that the likeliest candidate's arguments point into, or null.
  const format::Memory* freed() const { return candidates.empty() ? nullptr : candidates[0].freed; }
  bool in_one_replay() const {
    return !candidates.empty() &&
           ranges::all_of(candidates, [&](auto& it) { return it.node && it.launch.seq == candidates[0].launch.seq; });
  }
};

Attribution attribute(const Attempt& attempt, const FaultContext& fault);

}  // namespace ncclguard::diagnosis
