#include "progress/submission.h"

#include <utility>

#include "journal/journal.h"
#include "loader/driver.h"
#include "options/options.h"
#include "progress/faults.h"
#include "progress/poller.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using format::LaunchKind;
using format::TagMode;
using loader::driver;

constexpr uint32_t kLaunchesPerWrite = 32;

bool wants_tag(const format::Launch& launch) {
  if (launch.kind == LaunchKind::kWait) return false;
  return options::get().tags != TagMode::kCollective || launch.kind == LaunchKind::kCollectiveEnd ||
         launch.kind == LaunchKind::kGraph || (launch.flags & format::kNcclKernel) != 0;
}

bool is_own_work(const format::Launch& launch) {
  return launch.kind == LaunchKind::kGraph ||
         (launch.kind == LaunchKind::kKernel && launch.collective == 0 && (launch.flags & format::kNcclKernel) == 0);
}

void count(LaunchKind kind) {
  format::Coverage& coverage = journal::coverage();
  if (kind == LaunchKind::kKernel) [[likely]] {
    safe::add(coverage.kernels);
  } else if (kind == LaunchKind::kCopy || kind == LaunchKind::kMemset) {
    safe::add(coverage.transfers);
  } else if (kind == LaunchKind::kGraph) {
    safe::add(coverage.replays);
  }
}

[[gnu::cold, gnu::noinline]] void locate_capture(Target& target, CUstreamCaptureStatus status) {
  target.capturing = true;
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) target.capture = graph_captured_by(target.handle);
  if (target.capture != nullptr && target.capture->context().abandoned) target.capture = nullptr;
  if (target.capture != nullptr) target.context = &target.capture->context();
}

}  // namespace

[[gnu::hot]] Target locate(CUstream handle, bool per_thread) {
  Target target{.handle = explicit_stream(handle, per_thread)};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (driver().cuStreamIsCapturing(target.handle, &status) != CUDA_SUCCESS) [[unlikely]]
    return target;
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
    locate_capture(target, status);
    return target;
  }
  Stream* stream = stream_of(target.handle);
  Context* context = stream != nullptr ? stream->context.load() : current_context();
  if (context != nullptr && !context->abandoned) [[likely]] {
    target.stream = stream;
    target.context = context;
  }
  return target;
}

[[gnu::hot, gnu::flatten]] Submission::Submission(const Target& target, format::Launch& launch)
    : target_(target), launch_(launch) {
  if (target.context == nullptr || target.capturing) [[unlikely]]
    return;
  launch.time = safe::now();
  launch.tid = safe::thread_id();
  launch.collective = t_collective;
  stream_ = target.stream != nullptr ? target.stream : overflow_stream(*target.context);
  if (Stream* stream = stream_) [[likely]] {
    const uint64_t before = stream->submissions.fetch_add((uint64_t{1} << Stream::kOrdinalShift) + 1);
    if ((before & Stream::kSubmittersMask) != 0) launch.flags |= format::kOverlapped;
    launch.ordinal = (before >> Stream::kOrdinalShift) + 1;
    launch.stream = stream->id();
    if ((launch.flags & format::kNcclKernel) != 0) [[unlikely]] {
      if (launch.collective == 0) launch.collective = stream->awaited;
      stream->nccl_kernel = launch.ordinal;
    }
  }
  journal::append(launch);
  if (stream_ == nullptr) [[unlikely]]
    return;
  safe::raise_to(stream_->record->submitted, launch.ordinal);
  stream_->newest_launch.store(launch.seq, std::memory_order_release);
  // The driver's call gives these time to arrive. The ring is larger than a core's cache.
  const auto* next = reinterpret_cast<const char*>(&journal::ring_slot<format::Launch>(launch.seq + 1));
  __builtin_prefetch(next + sizeof(format::Launch) / 2, 1);
  __builtin_prefetch(next + sizeof(format::Launch) - 1, 1);
}

[[gnu::hot, gnu::flatten]] Position Submission::finish(CUresult result) {
  finished_ = true;
  if (result != CUDA_SUCCESS || target_.stream == nullptr) return finish_unusual(result);
  count(launch_.kind);
  return leave_stream(wants_tag(launch_));
}

// The operation was refused or captured, or its stream has no slot.
[[gnu::cold, gnu::noinline]] Position Submission::finish_unusual(CUresult result) {
  if (target_.context == nullptr) return {};
  const bool accepted = result == CUDA_SUCCESS;
  if (target_.capturing) {
    if (accepted) target_.capture->captured(target_.handle, launch_);
    return {};
  }
  // Under CUDA_LAUNCH_BLOCKING the launch that faults is the one that returns the sticky error.
  if (!accepted && !is_sticky(result)) add_flag(format::kRefused);
  if (target_.stream != nullptr) return leave_stream(false);
  if (accepted) count(launch_.kind);
  if (stream_ != nullptr) --stream_->submissions;
  safe::add(journal::coverage().untagged);
  return {};
}

// It adds no tag, since the driver may have been left with a lock held. The next one covers all that overlapped.
[[gnu::cold]] void Submission::abandon() {
  if (target_.context == nullptr || target_.capturing) return;
  add_flag(format::kRefused);
  if (stream_ != nullptr) --stream_->submissions;
}

// The last thread out tags for all that overlapped with it.
Position Submission::leave_stream(bool wants_tag) {
  Stream& stream = *target_.stream;
  uint64_t covered = wants_tag || (launch_.flags & format::kOverlapped) != 0 ? 0 : launch_.ordinal;
  uint64_t state = stream.submissions.load();
  do {
    const uint64_t newest = state >> Stream::kOrdinalShift;
    if ((state & Stream::kSubmittersMask) == 1 && newest != covered) [[likely]] {
      if (++stream.since_write >= kLaunchesPerWrite || options::get().tags == TagMode::kExact) add_stream_write(newest);
      tag(newest);
      covered = newest;
    }
  } while (!stream.submissions.compare_exchange_weak(state, state - 1));
  wake_poller();
  return {&stream, launch_.stream, launch_.ordinal};
}

// A write limits a fault's window, which begins at the last write or at the frontier. So a stream whose GPU keeps up
// with the host needs none.
[[gnu::cold, gnu::noinline]] void Submission::add_stream_write(uint64_t ordinal) {
  Context& context = *target_.context;
  Stream& stream = *target_.stream;
  if (!context.stream_writes) {
    stream.since_write = 0;
    return;
  }
  if (ordinal != launch_.ordinal) return;
  if (options::get().tags != TagMode::kExact) {
    const uint64_t unfinished = ordinal - safe::load(stream.record->finished);
    if (unfinished < kLaunchesPerWrite) {
      stream.since_write = static_cast<uint32_t>(unfinished);
      return;
    }
    // A write would keep the next kernel of a programmatic chain from starting early.
    if ((launch_.flags & format::kProgrammatic) != 0) return;
  }
  stream.since_write = 0;
  const CUdeviceptr word = context.marks.device(context.stream_mark(stream.index));
  if (driver().cuStreamWriteValue64(target_.handle, word, ordinal, CU_STREAM_WRITE_VALUE_DEFAULT) == CUDA_SUCCESS) {
    add_flag(format::kMarked);
  } else {
    context.stream_writes = false;
  }
}

void Submission::tag(uint64_t ordinal) {
  Context& context = *target_.context;
  Stream& stream = *target_.stream;
  const uint32_t pushed = stream.pushed.load(std::memory_order_relaxed);
  const uint32_t pending = pushed - stream.popped.load(std::memory_order_acquire);
  const TagPool::Index index = pending < Stream::kMaxPending ? context.tags.take(context.handle) : TagPool::kNone;
  if (index == TagPool::kNone || driver().cuEventRecord(context.tags[index].event, target_.handle) != CUDA_SUCCESS)
      [[unlikely]] {
    if (index != TagPool::kNone) context.tags.give_back(index, index);
    safe::add(journal::coverage().untagged);
    stream.newest_untagged = ordinal;
    return;
  }
  TagPool::Tag& tag = context.tags[index];
  tag.ordinal = ordinal;
  tag.launch = ordinal == launch_.ordinal ? launch_.seq : 0;
  tag.is_own_work = is_own_work(launch_);
  tag.own_work = stream.own_work += tag.is_own_work ? 1 : 0;
  tag.follows_a_wait = safe::load(stream.record->tagged) + 1 != ordinal;
  tag.next.store(std::exchange(stream.newest_tag, index), std::memory_order_relaxed);
  if (tag.launch != 0) add_flag(format::kTagged);
  if (pending == 0) safe::store(stream.record->moved, launch_.time);
  safe::store(stream.record->tagged, ordinal);
  stream.pending[pushed % Stream::kMaxPending] = index;
  stream.pushed.store(pushed + 1, std::memory_order_release);
}

void Submission::add_flag(uint16_t flag) {
  launch_.flags |= flag;
  if (auto* record = journal::find<format::Launch>(launch_.seq)) safe::store(record->flags, launch_.flags);
}

}  // namespace ncclguard::progress
