// One operation on its way through a group, with what the guard bands have planned for it.
#pragma once

#include <memory>
#include <optional>

#include "comm/communicators.h"
#include "guard/guard_context.h"
#include "guard/probe.h"
#include "progress/allocations.h"

namespace ncclguard::guard {

using comm::Range;

// The part of the job's memory that NCCL is given a copy of.
struct Staging {
  Range original;
  uint64_t copy = 0;

  explicit operator bool() const { return copy != 0; }
  [[nodiscard]] uint64_t moved(uint64_t address) const { return copy + (address - original.address); }
};

struct Member {
  comm::CommunicatorRef communicator;
  format::Collective record;
  comm::Buffers buffers;
  CUstream stream = nullptr;  // explicit
  bool captured = false;
  bool on_side_branch = false;  // of its graph, so that the job's kernels may run beside it
  bool alone = false;           // its communicator has one rank
  bool on_copy_engines = false;

  // Set for each buffer that passed the extent check. The kernels read no other.
  std::optional<progress::Allocation> input_memory;
  std::optional<progress::Allocation> output_memory;

  Staging staging;
  bool redirected = false;  // NCCL has been given the staging buffer
  Probe probe{};
  std::shared_ptr<Lease> lease;
  progress::Position end;  // on its stream, once launched
  // On the first member of each stream that is joined to others: the member on whose stream they meet. See joins.h.
  Member* hub = nullptr;

  // Keeps the first reason.
  void skip(format::Skip reason) {
    if (record.skipped == format::Skip::kNone) record.skipped = reason;
  }
};

// The context to make current for a member: its default stream is that of its communicator's device.
inline CUcontext context_handle(const Member& member) {
  const progress::Context* context = member.communicator->context;
  return context != nullptr ? context->handle.load() : nullptr;
}

// NCCL drops an empty collective, so its stream takes no part in the launch.
inline bool is_dropped(const Member& member) {
  return member.record.count == 0 && comm::involves_all_ranks(member.record.operation);
}

inline bool uses_registered_memory(const Member& member) {
  return member.communicator->is_registered(member.buffers.input) ||
         member.communicator->is_registered(member.buffers.output);
}

}  // namespace ncclguard::guard
