// The state record: what a verdict across ranks needs of this process, in one line. Signal-safe.
#pragma once

#include <string_view>

#include "publish/state_rows.h"

namespace ncclguard::publish {

// Too large for a signal handler's stack.
class StateRecord {
 public:
  enum class For { kLog, kFile };

  // Reads the journal afresh.
  void take(For use = For::kLog);

  std::string_view line() const { return line_.view(); }  // for a log
  std::string_view json() const { return {line().data() + kPrefixBytes, line().size() - kPrefixBytes}; }

 private:
  static constexpr size_t kPrefixBytes = format::state::kLinePrefix.size();

  StateRows rows_;
  safe::Buffer<format::state::kLongestFile + 1> line_;
};

// The journal has gained evidence about an incident, so the state record is printed again.
void revise_state_record();

// Changes when the journal has learnt something about its incidents that a record taken earlier lacks.
uint64_t evidence_digest();

// Whether the process has exited with 0 and nothing is held against it.
bool exited_cleanly();

}  // namespace ncclguard::publish
