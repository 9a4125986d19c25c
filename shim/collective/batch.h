// The operations that one NCCL call launches together: an ungrouped call, or the outermost ncclGroupEnd.
#pragma once

#include <nccl.h>

#include <span>
#include <vector>

#include "guard/canaries.h"

namespace ncclguard::collective {

// Made just before that call, which puts the opening kernels on their streams, and finished with its result. Both work
// without the heap, since NCCL may hold staging buffers already: the batch then goes unchecked.
class Batch {
 public:
  explicit Batch(std::vector<guard::Member> members);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  // Left unfinished, because NCCL's call threw or was cancelled, it is discarded.
  ~Batch();

  // Returns the result for the job: NCCL's, unless the driver refused a step that a staging buffer needs.
  [[nodiscard]] ncclResult_t finish(ncclResult_t result);

  // Null for an empty group.
  [[nodiscard]] guard::Member* first() { return members_.empty() ? nullptr : members_.data(); }

 private:
  struct Placement {
    size_t stream;              // in `streams_`
    progress::Position before;  // where that stream stood at the call
  };

  bool join();
  void sort_by_stream();
  size_t stream_for(const guard::Member& member);
  void close_streams(bool accepted);
  void close_unsorted(bool accepted);
  void record_launch();
  void record_captured();
  void discard_all();

  std::vector<guard::Member> members_;
  std::vector<Placement> placements_;     // by member
  std::vector<guard::Canaries> streams_;  // empty where there was no memory to sort the members
  bool copied_ = true;
  bool finished_ = false;
};

// For an operation that NCCL will never launch. A group's members are discarded newest first.
void discard(const guard::Member& member);
void discard(std::span<const guard::Member> members);

}  // namespace ncclguard::collective
