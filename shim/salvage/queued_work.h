// The work that the job has given its healthy contexts. A copy that overtook it would return stale bytes.
#pragma once

#include <vector>

#include "progress/streams.h"

namespace ncclguard::salvage {

// Whether that work stands still in a collective, as it does on the ranks that wait for a faulted one.
bool is_stuck_in_collective();

class QueuedWork {
 public:
  // Waits until all that has been queued so far has finished, has faulted, or is stuck in a collective that this thread
  // may overtake. Throws a Failure if it stands still for NCCLGUARD_SALVAGE_TIMEOUT, unless the caller insists.
  explicit QueuedWork(bool insist);

  // Each throws a Failure if stuck work may have left the bytes half written.
  void check_not_an_output(uint64_t address, uint64_t bytes) const;
  void check_has_not_moved() const;

 private:
  std::vector<progress::Position> stuck_;  // the first unfinished operation of each stream
};

}  // namespace ncclguard::salvage
