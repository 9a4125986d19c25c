#include "progress/streams.h"

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "journal/journal.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "progress/hash.h"
#include "progress/lifetime.h"
#include "progress/rollback.h"
#include "runtime/arming.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using loader::driver;

constexpr unsigned kRecentBits = 10;
// Each poll looks at every slot in use, so only streams that are alive at once take more than this many.
constexpr size_t kUsualSlots = 1024;

struct Registry {
  std::mutex mutex;
  std::unordered_map<CUstream, Stream*> by_handle;
  std::vector<Stream*> slots;  // sized once, before `used` leaves 0
  std::atomic<size_t> used{0};
  size_t next_reuse = 0;
  uint32_t last_id = 0;
};

// Spares the launch path the registry's lock. An entry counts only while its stream still has the handle.
std::array<std::atomic<Stream*>, size_t{1} << kRecentBits> g_recent;

// Most calls name the same stream as the thread's last.
thread_local Stream* t_last = nullptr;

bool destroyed(const Stream& stream) { return (safe::load(stream.record->flags) & format::kStreamDestroyed) != 0; }

void retire(Registry& registry, Stream& stream) {
  registry.by_handle.erase(stream.handle.exchange(nullptr));
  stream.default_of = nullptr;
  safe::set_bits(stream.record->flags, format::kStreamDestroyed);
}

// This thread's default streams, by context slot.
struct ThreadStreams {
  std::vector<Position> streams;

  Stream* in(const Context& context) {
    if (streams.empty()) return nullptr;
    const Position& held = streams[context.index];
    return held && held.stream->id() == held.stream_id && !destroyed(*held.stream) ? held.stream : nullptr;
  }
  ~ThreadStreams() {
    if (!runtime::armed()) return;
    for (Context* context : all_contexts()) {
      if (Stream* stream = in(*context)) safe::set_bits(stream->record->flags, format::kStreamDestroyed);
    }
  }
};

bool is_reusable(const Stream& stream) {
  return destroyed(stream) && stream.popped == stream.pushed &&
         (stream.context == nullptr || stream.newest_untagged <= safe::load(stream.record->finished));
}

// The last `kept` slots are not taken.
Stream* free_slot(Registry& registry, size_t kept) {
  const size_t used = registry.used;
  if (used == 0) registry.slots.resize(journal::slots<format::Stream>().size());
  for (size_t tried = 0; used >= kUsualSlots && tried < used; ++tried) {
    Stream* stream = registry.slots[registry.next_reuse++ % used];
    if (is_reusable(*stream)) return stream;
  }
  std::unique_ptr<Stream> stream(used + kept < registry.slots.size() ? new Stream : nullptr);
  if (stream != nullptr) stream->record = journal::claim<format::Stream>();
  if (stream == nullptr || stream->record == nullptr) {
    journal::note_overflow(format::Stream::kSection);
    return nullptr;
  }
  stream->index = used;
  registry.slots[used] = stream.release();
  registry.used.store(used + 1, std::memory_order_release);
  return registry.slots[used];
}

// The caller holds the registry's lock. A slot is kept for each context's overflow stream.
Stream* add(Registry& registry, Context& context, format::Stream record) {
  Stream* stream = free_slot(registry, (record.flags & format::kOverflowStream) != 0 ? 0 : kMaxContexts);
  if (stream == nullptr) return nullptr;
  record.id = ++registry.last_id;
  record.context = context.id();
  journal::commit(*stream->record, record, &format::Stream::id);
  stream->submissions = 0;
  stream->newest_launch = 0;
  stream->newest_untagged = 0;
  stream->since_write = 0;
  stream->own_work_finished = stream->own_work;
  stream->nccl_kernel = 0;
  stream->awaited = 0;
  if (context.marks.pinned()) safe::store(*context.stream_mark(stream->index), 0);
  stream->context = &context;
  return stream;
}

Stream* add_default(Context& context, CUstream handle) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto number = reinterpret_cast<uint64_t>(handle);
  if (handle == CU_STREAM_LEGACY) {
    if (context.default_stream == nullptr) {
      context.default_stream = add(registry, context, {.handle = number, .flags = format::kDefaultStream});
      if (Stream* stream = context.default_stream) stream->default_of = context.handle.load();
    }
    return context.default_stream;
  }
  std::vector<Position>& own = for_thread<ThreadStreams>().streams;
  own.resize(kMaxContexts);
  Stream* stream = add(registry, context, {.handle = number, .flags = format::kPerThreadStream});
  if (stream != nullptr) own[context.index] = {stream, stream->id()};
  return stream;
}

Stream* add_created(CUstream handle) {
  CUcontext owner = nullptr;
  Context* context = driver().cuStreamGetCtx(handle, &owner) == CUDA_SUCCESS ? context_of(owner) : nullptr;
  if (context == nullptr) return nullptr;
  format::Stream record{.handle = reinterpret_cast<uint64_t>(handle)};
  unsigned flags = 0;
  driver().cuStreamGetFlags(handle, &flags);
  driver().cuStreamGetPriority(handle, &record.priority);
  if ((flags & CU_STREAM_NON_BLOCKING) != 0) record.flags = format::kNonBlockingStream;

  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto [place, added] = registry.by_handle.try_emplace(handle);
  if (!added) return place->second;
  Rollback unlist([&] { registry.by_handle.erase(handle); });
  Stream* stream = add(registry, *context, record);
  if (stream == nullptr) return nullptr;
  unlist.dismiss();
  stream->handle = handle;
  place->second = stream;
  return stream;
}

bool is_default(CUstream handle) { return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD; }

[[gnu::noinline]] Stream* look_up(CUstream handle, CUcontext current) {
  if (is_default(handle)) {
    Context* context = known_context(current);
    if (context == nullptr) return nullptr;
    return handle == CU_STREAM_LEGACY ? context->default_stream.load() : for_thread<ThreadStreams>().in(*context);
  }
  auto& recent = g_recent[bucket_of<kRecentBits>(handle)];
  Stream* stream = recent.load(std::memory_order_acquire);
  if (stream != nullptr && stream->handle.load(std::memory_order_acquire) == handle) return stream;

  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.by_handle.find(handle);
  if (found == registry.by_handle.end()) return nullptr;
  recent.store(found->second, std::memory_order_release);
  return found->second;
}

[[gnu::cold, gnu::noinline]] Stream* add_new(CUstream handle) {
  Stream* stream = nullptr;
  loader::if_memory_allows([&] {
    if (!is_default(handle)) {
      stream = add_created(handle);
    } else if (Context* context = current_context()) {
      stream = add_default(*context, handle);
    }
  });
  return stream;
}

}  // namespace

void Position::mark_finished() const {
  if (stream == nullptr || finished()) return;
  safe::raise_to(stream->record->finished, ordinal);
  note_finished(launch, safe::now());
}

void note_finished(uint64_t launch, format::Nanos time) {
  auto* record = journal::find<format::Launch>(launch);
  if (record != nullptr && safe::load(record->seen_finished) == 0) safe::store(record->seen_finished, time);
}

Position end_of(Stream* stream) {
  if (stream == nullptr) return {};
  const uint64_t launch = stream->newest_launch.load(std::memory_order_acquire);
  const uint64_t state = stream->submissions.load(std::memory_order_acquire);
  if ((state & Stream::kSubmittersMask) != 0) return {};
  return {stream, stream->id(), state >> Stream::kOrdinalShift, launch};
}

Position next_on(Stream* stream) {
  if (stream == nullptr) return {};
  return {stream, stream->id(), (stream->submissions.load() >> Stream::kOrdinalShift) + 1};
}

[[gnu::hot]] Stream* known_stream(CUstream handle) {
  Stream* last = t_last;
  CUcontext current = nullptr;
  if (is_default(handle)) driver().cuCtxGetCurrent(&current);
  if (last != nullptr) [[likely]] {
    const bool is_its_default = current != nullptr && last->default_of.load(std::memory_order_acquire) == current;
    if (handle == CU_STREAM_LEGACY ? is_its_default : last->handle.load(std::memory_order_acquire) == handle) [[likely]]
      return last;
  }
  return t_last = look_up(handle, current);
}

[[gnu::hot]] Stream* stream_of(CUstream handle) {
  Stream* known = known_stream(handle);
  return known != nullptr ? known : add_new(handle);
}

[[gnu::cold]] Stream* overflow_stream(Context& context) {
  loader::if_memory_allows([&] {
    auto& registry = for_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    if (context.overflow_stream != nullptr) return;
    context.overflow_stream = add(registry, context, {.flags = format::kOverflowStream | format::kNonBlockingStream});
  });
  return context.overflow_stream;
}

void stream_destroyed(CUstream handle) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  if (const auto found = registry.by_handle.find(handle); found != registry.by_handle.end()) {
    retire(registry, *found->second);
  }
}

void streams_destroyed(const Context& context) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  for (Stream* stream : all_streams()) {
    if (stream->context != &context) continue;
    retire(registry, *stream);
    stream->popped = stream->pushed.load();
    // After a fault the frontier is evidence; otherwise the work has ended with its context, and is no stall.
    if (safe::load(context.record->error) == 0) end_of(stream).mark_finished();
    stream->context = nullptr;
  }
}

std::span<Stream* const> all_streams() {
  auto& registry = for_process<Registry>();
  const size_t used = registry.used.load(std::memory_order_acquire);
  return {used != 0 ? registry.slots.data() : nullptr, used};
}

}  // namespace ncclguard::progress
