// Whether an error may be no more than the echo of another rank's end.
#pragma once

#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

class Departures {
 public:
  explicit Departures(const Case& job);

  // The processes that ended with no incident of their own.
  size_t count() const { return count_; }

  // Whether one of them was gone when `process` met an error at `time`. A launcher ends the other ranks once one has
  // exited, so only a peer that `process` clearly outlived counts.
  bool one_left_before(const dossier::Process& process, format::Nanos time) const;

 private:
  const Clocks& clocks_;
  size_t count_ = 0;
  dossier::WallTime first_ = 0;
};

// Whether an earlier rule has found that a process failed by itself, or what made it fail.
inline bool is_cause(const Finding& finding) { return finding.standing <= Standing::kFailure; }

}  // namespace ncclguard::diagnosis
