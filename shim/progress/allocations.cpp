#include "progress/allocations.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "callsite/callsite.h"
#include "journal/journal.h"
#include "loader/heap.h"
#include "ncclguard/vendor/cuda.h"
#include "progress/graph_uses.h"
#include "progress/lifetime.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using Range = GraphUses::Range;

struct Table {
  std::mutex mutex;
  std::map<uint64_t, Allocation> by_base;
  uint64_t last_serial = 0;
  GraphUses graph_uses;
  Release* releases = nullptr;
  Range unmapped{UINT64_MAX, 0};  // holds every address that was ever unmapped

  auto holding(uint64_t address) {
    auto after = by_base.upper_bound(address);
    if (after == by_base.begin()) return by_base.end();
    --after;
    return address < after->second.end() ? after : by_base.end();
  }

  Allocation* entry_of(const Allocation& allocation) {
    const auto place = by_base.find(allocation.base);
    return place != by_base.end() && place->second.serial == allocation.serial ? &place->second : nullptr;
  }

  Allocation joined(std::map<uint64_t, Allocation>::iterator place) {
    const auto adjoin = [](const Allocation& lower, const Allocation& upper) {
      return lower.kind == AllocationKind::kMapped && upper.kind == lower.kind && lower.end() == upper.base;
    };
    auto first = place;
    auto last = place;
    while (first != by_base.begin() && adjoin(std::prev(first)->second, first->second)) --first;
    while (std::next(last) != by_base.end() && adjoin(last->second, std::next(last)->second)) ++last;
    Allocation whole = place->second;
    whole.base = first->first;
    whole.bytes = last->second.end() - whole.base;
    return whole;
  }

  // Whatever overlaps a new allocation was freed unseen, as a destroyed pool's memory is.
  void clear(const Allocation& allocation) {
    if (const auto stale = holding(allocation.base); stale != by_base.end()) by_base.erase(stale);
    by_base.erase(by_base.lower_bound(allocation.base), by_base.lower_bound(allocation.end()));
  }

  void update_graphs(const Range& changed, const format::Memory* freed) {
    graph_uses.update(changed, freed, [&](Range range) {
      while (range.second > range.first) {
        const auto last = holding(range.second - 1);
        if (last == by_base.end()) return range.second;
        range.second = last->first;
      }
      return uint64_t{0};
    });
  }
};

format::Memory memory_record(uint64_t address, uint64_t bytes, format::Site site) {
  return {.time = safe::now(),
          .address = address,
          .bytes = bytes,
          .after_launch = safe::load(journal::section<format::Launch>().claimed),
          .site = site,
          .tid = safe::thread_id(),
          .in_nccl = t_in_nccl ? 1U : 0U};
}

}  // namespace

void allocated(Allocation& allocation) {
  if (allocation.bytes == 0) return;
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  allocation.serial = ++table.last_serial;
  table.clear(allocation);
  loader::if_memory_allows([&] { table.by_base.emplace(allocation.base, allocation); });
  table.update_graphs({allocation.base, allocation.end()}, nullptr);
  if (allocation.base >= table.unmapped.second || allocation.end() <= table.unmapped.first) return;
  format::Memory record = memory_record(allocation.base, allocation.bytes, allocation.site);
  record.event = format::MemoryEvent::kMapAgain;
  journal::append(record);
}

uint64_t allocation_failed(uint64_t bytes, format::Site site, bool for_nccl) {
  format::Memory record = memory_record(0, bytes, site);
  record.event = format::MemoryEvent::kFailedAllocation;
  record.code = vendor::kCudaOutOfMemory;
  record.in_nccl = for_nccl ? 1 : 0;
  journal::append(record);
  return record.seq;
}

std::vector<Allocation> all_allocations() {
  std::vector<Allocation> all;
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  all.reserve(table.by_base.size());
  for (const auto& [base, allocation] : table.by_base) all.push_back(allocation);
  return all;
}

bool still_allocated(const Allocation& allocation) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  return table.entry_of(allocation) != nullptr;
}

void keep_ipc_handle(const Allocation& allocation, const CUipcMemHandle& handle) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  if (Allocation* entry = table.entry_of(allocation)) entry->ipc_handle = handle;
}

std::map<format::Site, format::Holder> held_by_site(int device) {
  std::map<format::Site, format::Holder> holders;
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  for (const auto& [base, allocation] : table.by_base) {
    if (allocation.device != device) continue;
    format::Holder& holder = holders[allocation.site];
    holder = {holder.bytes + allocation.bytes, allocation.site, holder.count + 1};
  }
  return holders;
}

void allocations_destroyed(const Context& context) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.by_base, [&](const auto& entry) { return entry.second.context == &context; });
}

std::optional<Allocation> find_allocation(uint64_t address, uint64_t wanted_end) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  auto place = table.holding(address);
  if (place == table.by_base.end()) return std::nullopt;
  Allocation found = place->second;
  while (found.kind == AllocationKind::kMapped && found.end() < wanted_end && ++place != table.by_base.end()) {
    const Allocation& next = place->second;
    if (next.kind != AllocationKind::kMapped || next.base != found.end()) break;
    found.bytes += next.bytes;
  }
  return found;
}

std::pair<Allocation, Allocation> allocations_around(uint64_t address) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  const auto next = table.by_base.upper_bound(address);
  Allocation below = next != table.by_base.begin() ? table.joined(std::prev(next)) : Allocation{};
  Allocation above = next != table.by_base.end() ? table.joined(next) : Allocation{};
  for (const Release* release = table.releases; release != nullptr; release = release->next_) {
    for (const auto& [base, allocation] : release->entries_) {
      if (base <= address && base > below.base) below = allocation;
      if (base > address && (above.bytes == 0 || base < above.base)) above = allocation;
    }
  }
  return {below, above};
}

std::optional<format::Memory> recent_free(uint64_t address, uint64_t bytes) {
  std::optional<format::Memory> newest;
  for (const format::Memory& record : journal::slots<format::Memory>()) {
    if (safe::load(record.seq) > (newest ? newest->seq : 0) && record.event <= format::MemoryEvent::kUnmap &&
        address < record.address + record.bytes && record.address < address + bytes) {
      newest = record;
    }
  }
  return newest;
}

void note_graph_use(std::span<const uint64_t> words, const std::shared_ptr<Graph>& graph, uint32_t position) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  for (const uint64_t word : words) {
    const auto place = table.holding(word);
    if (place != table.by_base.end()) table.graph_uses.add({place->first, place->second.end()}, word, graph, position);
  }
}

Release::Release(uint64_t address, uint64_t bytes) : record_(memory_record(address, 0, callsite::here(0))) {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  auto place = table.by_base.lower_bound(address);
  while (place != table.by_base.end() && place->first - address < bytes)
    entries_.insert(table.by_base.extract(place++));
  next_ = std::exchange(table.releases, this);
}

Release::~Release() {
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  Release** link = &table.releases;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  for (const auto& [base, allocation] : entries_) table.clear(allocation);
  table.by_base.merge(entries_);
}

void Release::confirm(format::MemoryEvent event) {
  if (entries_.empty()) return;
  record_.event = event;
  const Range range{record_.address, entries_.rbegin()->second.end()};
  record_.bytes = range.second - range.first;
  record_.allocated_at = entries_.begin()->second.site;
  auto& table = for_process<Table>();
  const std::lock_guard lock(table.mutex);
  entries_.clear();
  journal::append(record_);
  if (event == format::MemoryEvent::kUnmap) {
    table.unmapped = {std::min(table.unmapped.first, range.first), std::max(table.unmapped.second, range.second)};
  }
  table.update_graphs(range, &record_);
}

void Release::confirm_silently() {
  const std::lock_guard lock(for_process<Table>().mutex);
  entries_.clear();
}

}  // namespace ncclguard::progress
