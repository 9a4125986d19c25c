#include "progress/events.h"

#include <array>
#include <atomic>

#include "progress/hash.h"

namespace ncclguard::progress {
namespace {

constexpr unsigned kBits = 13;

// A sequence lock: `version` is odd while the entry is written. A writer that finds it so gives up, since the entry
// is being replaced in any case.
struct Entry {
  std::atomic<uint32_t> version;
  std::atomic<uint32_t> stream_id;
  std::atomic<CUevent> event;
  std::atomic<Stream*> stream;
  std::atomic<uint64_t> ordinal;
  std::atomic<uint64_t> launch;
};

std::array<Entry, size_t{1} << kBits> g_entries;

}  // namespace

void event_recorded(CUevent event, const Position& position) {
  Entry& entry = g_entries[bucket_of<kBits>(event)];
  if (!position && entry.event.load(std::memory_order_relaxed) != event) return;
  uint32_t version = entry.version.load(std::memory_order_relaxed);
  if (version % 2 != 0 || !entry.version.compare_exchange_strong(version, version + 1)) return;
  entry.event.store(event, std::memory_order_release);
  entry.stream.store(position.stream, std::memory_order_release);
  entry.stream_id.store(position.stream_id, std::memory_order_release);
  entry.ordinal.store(position.ordinal, std::memory_order_release);
  entry.launch.store(position.launch, std::memory_order_release);
  entry.version.store(version + 2, std::memory_order_release);
}

Position position_of(CUevent event) {
  const Entry& entry = g_entries[bucket_of<kBits>(event)];
  const uint32_t version = entry.version.load(std::memory_order_acquire);
  if (version % 2 != 0 || entry.event.load(std::memory_order_acquire) != event) return {};
  const Position position{entry.stream.load(std::memory_order_acquire), entry.stream_id.load(std::memory_order_acquire),
                          entry.ordinal.load(std::memory_order_acquire), entry.launch.load(std::memory_order_acquire)};
  return entry.version.load(std::memory_order_relaxed) == version ? position : Position{};
}

}  // namespace ncclguard::progress
