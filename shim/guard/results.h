// Reading what the guard kernels found, as their operations finish.
#pragma once

#include <memory>

#include "guard/member.h"

namespace ncclguard::guard {

// A launched operation, or a captured one with all its replays.
struct Guarded {
  Guarded(Member launched, uint32_t context_id) : member(std::move(launched)), context(context_id) {}

  const Member member;
  const uint32_t context;
  uint64_t runs = 0;    // submitted so far
  bool trusted = true;  // false once it has run in a way that the shim did not count, as in a cloned graph
  bool reported = false;
};

// The operation runs once more under `record`, and has finished at `end`.
void expect_result(const std::shared_ptr<Guarded>& guarded, const format::Collective& record,
                   const progress::Position& end);

// Keeps an unchecked operation's memory from reuse until its kernels have run.
void hold_until(const std::shared_ptr<Lease>& lease, const progress::Position& end);

// Reads only the shim's own pages, so it works after a fault too.
void collect_results();

}  // namespace ncclguard::guard
