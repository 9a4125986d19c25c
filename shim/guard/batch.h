// The operations that one NCCL call launches together: an ungrouped call, or the outermost ncclGroupEnd.
#pragma once

#include <nccl.h>

#include <vector>

#include "guard/canaries.h"

namespace ncclguard::guard {

// Made just before that call, which puts the opening kernels on their streams, and finished with its result.
class Batch {
 public:
  explicit Batch(std::vector<Member> members);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  void finish(ncclResult_t result);

  // Null for an empty group.
  [[nodiscard]] const format::Collective* first() const { return members_.empty() ? nullptr : &members_[0].record; }

 private:
  struct Placement {
    size_t stream;              // in `streams_`
    progress::Position before;  // where that stream stood at the call
  };

  size_t stream_for(const Member& member);
  std::vector<progress::Position> close_streams(bool accepted);
  void record_launch(const std::vector<progress::Position>& ends);

  std::vector<Member> members_;
  std::vector<Placement> placements_;  // by member
  std::vector<Canaries> streams_;
};

// For operations that NCCL will never launch.
void discard(std::vector<Member>& members);

// The context to make current for a member: its default stream is that of its communicator's device.
CUcontext context_handle(const Member& member);

}  // namespace ncclguard::guard
