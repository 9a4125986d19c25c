#include "guard/canaries.h"

#include <algorithm>

#include "guard/plan.h"
#include "guard/staging.h"
#include "options/options.h"

namespace ncclguard::guard {
namespace {

using format::Skip;

constexpr size_t kMaxProbes = 8 * kProbesPerLaunch;
constexpr uint32_t kProgrammaticCapability = 90;

}  // namespace

// The launch of a programmatic dependent overlaps the end of the kernel before it, which saves a microsecond. Graphs
// keep plain edges.
bool Canaries::as_dependents() const {
  return !target_.capturing && target_.context->record->compute_capability >= kProgrammaticCapability;
}

// With one connection, a kernel that waits behind a running collective holds up every other stream. Only a
// programmatic dependent of NCCL's own kernel does not. On registered memory NCCL's kernels may be such dependents of
// each other, which the opening kernel would undo.
Skip Canaries::obstacle(const Member& member) const {
  if (member.on_copy_engines) return Skip::kCopyEngine;
  if (!member.communicator->blocking) return Skip::kNonBlocking;
  if (guard_context_ == nullptr) return Skip::kNoKernels;
  if (target_.stream == nullptr && !target_.capturing) return Skip::kNoRoom;
  const bool single = target_.context->single_connection();
  if (single && (!leads_ || member.alone || uses_registered_memory(member) || !as_dependents())) {
    return Skip::kSingleConnection;
  }
  return probed_.size() < (single ? kProbesPerLaunch : kMaxProbes) ? Skip::kNone : Skip::kNoRoom;
}

// Two captures of the same calls must give the same nodes, or updating one graph from the other fails. So a captured
// operation keeps its kernels, with nothing to do, where its buffers or the room left rule its checks out.
void Canaries::plan(Member& member, std::span<const Member> group) {
  const bool readable = member.input_memory || member.output_memory;
  if (!readable && !target_.capturing) return;
  if (const Skip reason = obstacle(member); reason != Skip::kNone) {
    if (readable) member.skip(reason);
    return;
  }
  if (readable) member.lease = guard_context_->lease(target_.capturing);
  if (readable && member.lease == nullptr) member.skip(Skip::kNoRoom);
  if (member.lease == nullptr && !target_.capturing) return;
  member.probe = member.lease != nullptr ? plan_probe(member, group, *target_.context) : Probe{.flags = kIdle};
  probed_.push_back(&member);
}

void Canaries::open(std::span<const Member> group, bool leads) {
  if (options::get().canary == format::CanaryMode::kOff) return;
  leads_ = leads;
  guard_context_ = target_.context != nullptr ? guard_context_of(*target_.context) : nullptr;
  for (Member* member : members_) plan(*member, group);

  for (const Member* member : probed_) {
    const bool read = member->probe.input.bytes != 0 || (member->probe.flags & kScanned) != 0;
    const Range input = read ? member->buffers.input : Range{};
    sweep(*member, {input.address, input.bytes}, &Sweeps::before, nan_rule(member->record.datatype));
  }
  if (!probed_.empty()) launch(guard_context_->open);
}

bool Canaries::close() {
  const bool single = !probed_.empty() && target_.context->single_connection();
  if (single && target_.stream->nccl_kernel != progress::end_of(target_.stream).ordinal) {
    give_up(Skip::kSingleConnection);
  }
  // An input that is staged in place must be read again before the result is copied over it.
  for (const Member* member : probed_) {
    sweep(*member, member->probe.input, &Sweeps::after, {});
    sweep(*member, member->probe.output, &Sweeps::output, {});
  }
  bool copied = true;
  for (const Member* member : members_) copied &= copy_out_of_staging(*member);
  if (!probed_.empty()) launch(guard_context_->close);
  return copied;
}

void Canaries::sweep(const Member& member, const Span& buffer, Chunks Sweeps::*digests, NanRule nan) {
  if (!sweeps_whole_buffers(*target_.context) || (buffer.bytes == 0 && !target_.capturing)) return;
  SweepArguments arguments{};
  if (buffer.bytes != 0) {
    const Lease& lease = *member.lease;
    arguments = {.buffer = buffer,
                 .digests = guard_context_->sweeps(lease)->*digests,
                 .first_nan = guard_context_->sweeps(lease)->first_nan,
                 .nan = nan,
                 .slot_owner = lease.captured ? guard_context_->owner_word(lease) : nullptr,
                 .owner = lease.owner};
  }
  enqueue({guard_context_->sweep, target_.handle, kSamples, kSamples}, &arguments);
}

void Canaries::enqueue(const progress::OwnLaunch& kernel, void* arguments) {
  if (!progress::launch_own(kernel, arguments)) {
    failed_ = true;
  } else if (target_.capture != nullptr) {
    target_.capture->captured_guard(target_.handle, members_[0]->record.site);
  }
}

// Once one kernel is missing, the closing one would compare against stale samples.
void Canaries::launch(const ProbeKernels& kernels) {
  if (probed_.size() == 1) {
    launch<1>(kernels.single);
  } else {
    launch<kProbesPerLaunch>(kernels.group);
  }
  if (failed_) give_up(Skip::kNoKernels);
}

template <unsigned Most>
void Canaries::launch(CUfunction kernel) {
  for (size_t first = 0; first < probed_.size() && !failed_; first += Most) {
    const unsigned count = std::min<size_t>(Most, probed_.size() - first);
    ProbeArguments<Most> arguments{guard_context_->memory()};
    for (unsigned i = 0; i < count; ++i) arguments.probes[i] = probed_[first + i]->probe;
    enqueue({kernel, target_.handle, count, kSamples, as_dependents()}, &arguments);
  }
}

void Canaries::give_up(Skip reason) {
  for (Member* member : probed_) member->skip(reason);
  probed_.clear();
}

}  // namespace ncclguard::guard
