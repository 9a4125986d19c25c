#include "driver/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <optional>

#include "common/settings.h"

namespace sim::memory {
namespace {

constexpr size_t kArenaBytes = size_t{256} << 30;
constexpr long kDefaultCapacityMb = 80 << 10;
constexpr size_t kSmallLimit = 1 << 20;
constexpr size_t kSmallRounding = 512;
constexpr size_t kHostPageBytes = 4096;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

void renew(uintptr_t address, size_t bytes, bool accessible) {
  auto* start = reinterpret_cast<void*>(address);
  const int protection = accessible ? PROT_READ | PROT_WRITE : PROT_NONE;
  if (mmap(start, bytes, protection, kAnonymous | MAP_FIXED, -1, 0) == MAP_FAILED) std::abort();
  madvise(start, bytes, MADV_DONTDUMP);
}

// First fit, so that allocations pack tightly and freed addresses come back.
class FreeList {
 public:
  std::optional<uintptr_t> take(size_t bytes) {
    for (auto [address, size] : gaps_) {
      if (size < bytes) continue;
      gaps_.erase(address);
      if (size > bytes) gaps_[address + bytes] = size - bytes;
      return address;
    }
    return std::nullopt;
  }

  void give(uintptr_t address, size_t bytes) {
    if (auto next = gaps_.extract(address + bytes)) bytes += next.mapped();
    auto gap = gaps_.emplace(address, bytes).first;
    if (gap == gaps_.begin()) return;
    auto& [previous, previous_bytes] = *std::prev(gap);
    if (previous + previous_bytes != address) return;
    previous_bytes += bytes;
    gaps_.erase(gap);
  }

 private:
  std::map<uintptr_t, size_t> gaps_;
};

// Whole pages, mapped while any allocation in them lives.
struct Block {
  uintptr_t address;
  size_t bytes;
  const Context* context;
  bool shared;  // among small allocations
  std::shared_ptr<void> charged;
  FreeList room;
  ~Block();
};

struct Space {
  Range bounds;
  FreeList arena;
  std::map<uintptr_t, std::weak_ptr<Block>> blocks;
  std::map<uintptr_t, Allocation> allocations;
  std::map<CUdevice, size_t> used;
  std::atomic<uint64_t> version = 0;
};

Space& space() {
  static Space* instance = [] {
    auto* made = new Space;
    size_t bytes = kArenaBytes;
    void* arena = nullptr;
    while ((arena = mmap(nullptr, bytes + kPageBytes, PROT_NONE, kAnonymous, -1, 0)) == MAP_FAILED) {
      bytes /= 4;  // valgrind has less room
      if (bytes < kPageBytes) return made;
    }
    const uintptr_t start = round_up(reinterpret_cast<uintptr_t>(arena), kPageBytes);
    made->bounds = {start, start + bytes};
    made->arena.give(start, bytes);
    return made;
  }();
  return *instance;
}

Block::~Block() {
  space().blocks.erase(address);
  discard(address, bytes);
  unreserve(address, bytes);
}

std::shared_ptr<Block> new_block(Context& context, size_t bytes, bool shared) {
  std::shared_ptr<void> charged = charge(context.device, bytes);
  std::shared_ptr<Block> block(new Block{reserve(bytes), bytes, &context, shared, charged});
  renew(block->address, bytes, true);
  block->room.give(block->address, bytes);
  space().blocks[block->address] = block;
  return block;
}

std::pair<std::shared_ptr<Block>, uintptr_t> place(Context& context, size_t rounded) {
  const bool small = rounded <= kSmallLimit;
  for (auto& [start, weak] : space().blocks) {
    std::shared_ptr<Block> block = weak.lock();
    if (!small || !block->shared || block->context != &context) continue;
    if (auto address = block->room.take(rounded)) return {block, *address};
  }
  std::shared_ptr<Block> block = new_block(context, round_up(rounded, kPageBytes), small);
  return {block, block->room.take(rounded).value_or(0)};
}

template <class Map>
auto* at_or_below(Map& map, uintptr_t address) {
  auto above = map.upper_bound(address);
  return above == map.begin() ? nullptr : &std::prev(above)->second;
}

}  // namespace

size_t capacity() { return static_cast<size_t>(setting("CUDASIM_MEMORY_MB", kDefaultCapacityMb)) << 20; }
size_t available(CUdevice device) { return capacity() - space().used[device]; }
uint64_t version() { return space().version; }
bool in_arena(uintptr_t address) { return space().bounds.holds(address, 1); }

std::shared_ptr<void> charge(CUdevice device, size_t bytes) {
  require(bytes <= available(device), CUDA_ERROR_OUT_OF_MEMORY);
  space().used[device] += bytes;
  return {nullptr, [=](void*) { space().used[device] -= bytes; }};
}

uintptr_t reserve(size_t bytes) {
  std::optional<uintptr_t> address = space().arena.take(bytes);
  if (!address) throw CUDA_ERROR_OUT_OF_MEMORY;
  return *address;
}

void unreserve(uintptr_t address, size_t bytes) { space().arena.give(address, bytes); }

void discard(uintptr_t address, size_t bytes) { renew(address, bytes, any_operation_running()); }

uintptr_t allocate(Context& context, size_t bytes, Kind kind) {
  require(bytes > 0);
  require(bytes <= capacity(), CUDA_ERROR_OUT_OF_MEMORY);
  const size_t rounded = round_up(bytes, bytes <= kSmallLimit ? kSmallRounding : kPageBytes);
  const auto placed = place(context, rounded);
  std::shared_ptr<void> backing(nullptr, [placed, rounded](void*) { placed.first->room.give(placed.second, rounded); });
  add({placed.second, bytes, kind, &context, true, backing});
  return placed.second;
}

void add(Allocation allocation) {
  const uintptr_t address = allocation.address;
  space().allocations.emplace(address, std::move(allocation));
}

void release(uintptr_t address) {
  ++space().version;
  space().allocations.erase(address);
}

void release_all_of(const Context& context) {
  ++space().version;
  std::erase_if(space().allocations, [&](const auto& entry) { return entry.second.context == &context; });
}

Allocation* find(uintptr_t address) {
  Allocation* allocation = at_or_below(space().allocations, address);
  return allocation && address - allocation->address < allocation->bytes ? allocation : nullptr;
}

bool covers(uintptr_t address, size_t bytes) {
  for (const Allocation* part = find(address); part && part->accessible;) {
    const uintptr_t end = part->address + part->bytes;
    if (bytes <= end - address) return true;
    const Allocation* next = find(end);
    part = part->kind == Kind::kMapped && next && next->kind == Kind::kMapped ? next : nullptr;
  }
  return false;
}

Range pages_around(uintptr_t address) {
  if (const auto* weak = at_or_below(space().blocks, address)) {
    const std::shared_ptr<Block> block = weak->lock();
    const Range pages{block->address, block->address + block->bytes};
    if (pages.holds(address, 1)) return pages;
  }
  const Allocation* below = at_or_below(space().allocations, address);
  if (!below || !below->accessible) return {};
  const Range pages{below->address, round_up(below->address + below->bytes, kHostPageBytes)};
  return pages.holds(address, 1) ? pages : Range{};
}

}  // namespace sim::memory
