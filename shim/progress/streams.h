// The job's streams: their place in the journal, and the tags that are pending on each.
#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <span>

#include "progress/contexts.h"

namespace ncclguard::progress {

// Never freed: once its stream is destroyed and has finished it may serve another, under a new id.
// Its fields lie on three cache lines: those that seldom change, the submitting threads', and the poller's.
struct Stream {
  static constexpr uint32_t kMaxPending = 2048;
  static constexpr unsigned kOrdinalShift = 16;
  static constexpr uint64_t kSubmittersMask = (uint64_t{1} << kOrdinalShift) - 1;

  std::atomic<CUstream> handle{nullptr};       // null for default streams, and once destroyed
  std::atomic<CUcontext> default_of{nullptr};  // for a context's legacy default stream, until that is destroyed
  size_t index = 0;
  std::atomic<Context*> context{nullptr};
  format::Stream* record = nullptr;
  std::atomic<uint64_t> newest_untagged{0};  // the ordinal of the newest operation for which no event was free

  // The newest ordinal, above the number of threads that are submitting. Only a thread that finds itself alone adds a
  // tag, so the queue below has one producer at a time, and its tag follows every operation up to that ordinal.
  alignas(64) std::atomic<uint64_t> submissions{0};
  std::atomic<uint64_t> newest_launch{0};  // Launch::seq
  std::atomic<uint64_t> nccl_kernel{0};    // the ordinal of the newest
  std::atomic<uint64_t> awaited{0};        // the group that one of NCCL's own threads is about to launch here
  std::atomic<uint32_t> pushed{0};
  uint32_t since_write = 0;  // tags since the last stream write, or since the frontier where that was later
  uint32_t own_work = 0;     // Tag::own_work of the newest tag
  TagPool::Index newest_tag = TagPool::kNone;

  alignas(64) std::atomic<uint32_t> popped{0};
  uint32_t own_work_finished = 0;
  bool keeps_up = false;  // the last poll found most of the pending tags finished

  alignas(64) std::array<TagPool::Index, kMaxPending> pending{};

  [[nodiscard]] uint32_t id() const { return safe::load(record->id); }
};

// A point on a stream. It stays valid when the stream's slot is reused.
struct Position {
  Stream* stream = nullptr;
  uint32_t stream_id = 0;
  uint64_t ordinal = 0;
  uint64_t launch = 0;  // Launch::seq, where known

  explicit operator bool() const { return stream != nullptr; }
  [[nodiscard]] bool finished() const {
    return stream->id() != stream_id || safe::load(stream->record->finished) >= ordinal;
  }
  void mark_finished() const;
};

// Keeps the earliest time at which an operation was known to have finished.
void note_finished(uint64_t launch, format::Nanos time);

// Behind all that the stream has been given; nowhere while another thread is submitting to it.
Position end_of(Stream* stream);
// The operation that the stream will be given next, which is behind the shim's own work on it too.
Position next_on(Stream* stream);

// Spells out which default stream a null handle means.
inline CUstream explicit_stream(CUstream handle, bool per_thread) {
  if (handle != nullptr) return handle;
  return per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

// These take an explicit handle. `stream_of` registers a new stream, and must not be given one that is capturing:
// asking such a stream for its flags ends its capture. It gives null where the table or the heap has no room.
Stream* stream_of(CUstream handle);
Stream* known_stream(CUstream handle);

// Where the operations of streams without a slot are recorded; see format::kOverflowStream. Null without memory.
Stream* overflow_stream(Context& context);

void stream_destroyed(CUstream handle);
void streams_destroyed(const Context& context);

std::span<Stream* const> all_streams();

}  // namespace ncclguard::progress
