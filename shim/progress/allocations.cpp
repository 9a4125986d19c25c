#include "progress/allocations.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "callsite/callsite.h"
#include "journal/journal.h"
#include "loader/heap.h"
#include "progress/graphs.h"
#include "progress/lifetime.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

// The first nodes that use an allocation are the ones that would fault on it.
constexpr size_t kMaxNodesPerUse = 32;

struct Table {
  std::mutex mutex;
  std::map<uint64_t, Release::Entry> by_base;

  auto holding(uint64_t address) {
    auto after = by_base.upper_bound(address);
    if (after == by_base.begin()) return by_base.end();
    --after;
    return address < after->second.allocation.end() ? after : by_base.end();
  }

  // Whatever overlaps a new allocation was freed unseen, as a destroyed pool's memory is.
  void clear(const Allocation& allocation) {
    if (const auto stale = holding(allocation.base); stale != by_base.end()) by_base.erase(stale);
    by_base.erase(by_base.lower_bound(allocation.base), by_base.lower_bound(allocation.end()));
  }
};

format::Memory memory_record(uint64_t address, uint64_t bytes) {
  return {.time = safe::now(),
          .address = address,
          .bytes = bytes,
          .after_launch = safe::load(journal::section<format::Launch>().claimed),
          .site = callsite::here(0),
          .tid = safe::thread_id(),
          .in_nccl = t_in_nccl ? 1U : 0U};
}

}  // namespace

void allocated(const Allocation& allocation) {
  if (allocation.bytes == 0) return;
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  table.clear(allocation);
  loader::if_memory_allows([&] { table.by_base.emplace(allocation.base, Release::Entry{allocation}); });
}

void allocation_failed(uint64_t bytes, int code, bool for_nccl) {
  format::Memory record = memory_record(0, bytes);
  record.event = format::MemoryEvent::kFailedAllocation;
  record.code = code;
  record.in_nccl = for_nccl ? 1 : 0;
  journal::append(record);
}

void allocations_destroyed(const Context& context) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.by_base, [&](const auto& entry) { return entry.second.allocation.context == &context; });
}

std::optional<Allocation> find_allocation(uint64_t address, uint64_t wanted_end) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  auto place = table.holding(address);
  if (place == table.by_base.end()) return std::nullopt;
  Allocation found = place->second.allocation;
  while (found.kind == AllocationKind::kMapped && found.end() < wanted_end && ++place != table.by_base.end()) {
    const Allocation& next = place->second.allocation;
    if (next.kind != AllocationKind::kMapped || next.base != found.end()) break;
    found.bytes += next.bytes;
  }
  return found;
}

bool recently_freed(uint64_t address) {
  const auto records = journal::slots<format::Memory>();
  return std::any_of(records.begin(), records.end(), [&](const format::Memory& record) {
    return safe::load(record.seq) != 0 && record.event != format::MemoryEvent::kFailedAllocation &&
           address - record.address < record.bytes;
  });
}

void note_graph_use(std::span<const uint64_t> words, const std::shared_ptr<Graph>& graph, uint32_t position) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  for (const uint64_t word : words) {
    const auto place = table.holding(word);
    if (place == table.by_base.end()) continue;
    std::vector<Release::GraphUse>& uses = place->second.uses;
    if (uses.empty() || uses.back().graph_id != graph->id()) {
      std::erase_if(uses, [](const Release::GraphUse& use) { return use.graph.expired(); });
      uses.push_back({graph, graph->id()});
    }
    std::vector<uint32_t>& positions = uses.back().positions;
    if (positions.size() < kMaxNodesPerUse && (positions.empty() || positions.back() != position)) {
      positions.push_back(position);
    }
  }
}

Release::Release(uint64_t address, uint64_t bytes) : record_(memory_record(address, 0)) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  auto place = table.by_base.lower_bound(address);
  while (place != table.by_base.end() && place->first - address < bytes)
    entries_.insert(table.by_base.extract(place++));
}

Release::~Release() {
  if (entries_.empty()) return;
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  for (const auto& [base, entry] : entries_) table.clear(entry.allocation);
  table.by_base.merge(entries_);
}

void Release::confirm(format::MemoryEvent event) {
  if (entries_.empty()) return;
  record_.event = event;
  record_.bytes = entries_.rbegin()->second.allocation.end() - record_.address;
  record_.allocated_at = entries_.begin()->second.allocation.site;
  journal::append(record_);
  for (const auto& [base, entry] : entries_) {
    for (const GraphUse& use : entry.uses) {
      if (const auto graph = use.graph.lock()) graph->memory_freed(use.positions, record_);
    }
  }
  entries_.clear();
}

void Release::confirm_silently() { entries_.clear(); }

}  // namespace ncclguard::progress
