#include "comm/identity.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "journal/journal.h"
#include "ncclguard/fnv1a.h"
#include "progress/hash.h"
#include "progress/lifetime.h"
#include "safe/system.h"

namespace ncclguard::comm {
namespace {

using format::CommunicatorOrigin;
using progress::mix;

// Random unique ids never recur, so forgetting them all now and then loses nothing.
constexpr size_t kMaxRemembered = 65536;

struct Occurrences {
  std::mutex mutex;
  std::unordered_map<uint64_t, uint64_t> counts;
  std::unordered_map<uint64_t, int> first_sizes;
};

// Counted by rank, since one process may hold several ranks of a communicator.
uint64_t with_occurrence(uint64_t hash, int rank) {
  auto& seen = progress::for_process<Occurrences>();
  const std::lock_guard lock(seen.mutex);
  if (seen.counts.size() >= kMaxRemembered) seen.counts.clear();
  return mix(hash, seen.counts[mix(hash, rank)]++);
}

bool has_another_size(uint64_t hash, int size) {
  auto& seen = progress::for_process<Occurrences>();
  const std::lock_guard lock(seen.mutex);
  if (seen.first_sizes.size() >= kMaxRemembered) seen.first_sizes.clear();
  return seen.first_sizes.try_emplace(hash, size).first->second != size;
}

uint64_t child_of(uint64_t parent, CommunicatorOrigin origin) { return mix(parent, static_cast<uint64_t>(origin)); }

}  // namespace

uint64_t hash_of(const ncclUniqueId& unique) { return fnv1a({unique.internal, sizeof unique.internal}); }

uint64_t id_from_unique(const ncclUniqueId& unique, int rank, int size) {
  const uint64_t hash = hash_of(unique);
  return has_another_size(hash, size) ? 0 : with_occurrence(hash, rank);
}

uint64_t id_for_local_ranks() {
  const format::Process& process = journal::process();
  return mix(mix(process.wall_offset_ns, process.pid), safe::now());
}

uint64_t id_from_split(uint64_t parent, uint64_t split, int color) {
  return parent == 0 ? 0 : mix(mix(child_of(parent, CommunicatorOrigin::kSplit), split), color);
}

uint64_t id_from_shrink(uint64_t parent, std::span<const int> excluded, int rank) {
  if (parent == 0) return 0;
  std::vector<int> sorted(excluded.begin(), excluded.end());
  std::sort(sorted.begin(), sorted.end());
  uint64_t hash = child_of(parent, CommunicatorOrigin::kShrink);
  for (const int gone : sorted) hash = mix(hash, gone);
  return with_occurrence(hash, rank);
}

uint64_t id_from_grow(uint64_t parent, int size, int rank) {
  return parent == 0 ? 0 : with_occurrence(mix(child_of(parent, CommunicatorOrigin::kGrow), size), rank);
}

}  // namespace ncclguard::comm
