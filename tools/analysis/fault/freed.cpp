#include "analysis/fault/freed.h"

#include "analysis/fault/graph.h"

namespace ncclguard::diagnosis {
namespace {

using format::Memory;
using format::MemoryEvent;

bool covers(const Memory& memory, uint64_t address, uint64_t bytes) {
  return address != 0 && address < memory.address + memory.bytes &&
         memory.address < address + std::max<uint64_t>(bytes, 1);
}

bool is_release(const FaultContext& fault, const Memory& memory) {
  return memory.event <= MemoryEvent::kUnmap && memory.time <= fault.time;
}

template <class Predicate>
const Memory* newest_release(const FaultContext& fault, Predicate wanted) {
  const auto& events = fault.process->history().memory;
  const auto found = std::find_if(events.rbegin(), events.rend(),
                                  [&](const Memory& memory) { return is_release(fault, memory) && wanted(memory); });
  return found == events.rend() ? nullptr : &*found;
}

// Whether all that `freed` took from the range had been mapped again by the fault.
bool is_back(const FaultContext& fault, const Memory& freed, uint64_t address, uint64_t bytes) {
  std::multimap<uint64_t, uint64_t> mapped;  // from start to end
  for (const Memory& later : fault.process->history().memory) {
    if (later.event == MemoryEvent::kMapAgain && later.seq > freed.seq && later.time <= fault.time)
      mapped.emplace(later.address, later.address + later.bytes);
  }
  uint64_t reached = std::max(address, freed.address);
  for (const auto& [start, end] : mapped) reached = start <= reached ? std::max(reached, end) : reached;
  return reached >= std::min(address + std::max<uint64_t>(bytes, 1), freed.address + freed.bytes);
}

// A plain free waits for the GPU and an asynchronous one for its stream, so both are legal with work pending.
const Memory* unmapped_since(const FaultContext& fault, const Launch& launch, uint64_t address, uint64_t bytes) {
  return newest_release(fault, [&](const Memory& memory) {
    return memory.event == MemoryEvent::kUnmap && memory.after_launch >= launch.seq && covers(memory, address, bytes) &&
           !is_back(fault, memory, address, bytes);
  });
}

// An older shim did not follow memory that came back. A replay that has finished since the free shows that it did.
const Memory* freed_under_graph(const FaultContext& fault, const format::Graph& graph) {
  const auto finished_since = [&](const Launch& it) {
    return it.kind == LaunchKind::kGraph && it.replay.graph == graph.id && it.seq > graph.freed.after_launch &&
           !has(it, format::kRefused) && fault.process->finished(it.stream, it.ordinal);
  };
  const bool followed = (graph.flags & format::kGraphFollowsRemaps) != 0;
  return followed || ranges::none_of(fault.process->history().launches, finished_since) ? &graph.freed : nullptr;
}

// An address freed before the call may have been allocated again. Only the extent check knows that it was not.
const Memory* freed_before_call(const FaultContext& fault, const Collective& collective) {
  for (const Incident& incident : fault.process->incidents) {
    if (incident.collective != collective.seq || incident.breach.kind != format::BreachKind::kFreed) continue;
    return newest_release(fault, [&](const Memory& memory) { return covers(memory, incident.breach.address, 1); });
  }
  return nullptr;
}

const Memory* freed_under_collective(const FaultContext& fault, const Suspect& suspect) {
  for (const Collective* member : calls_of(fault, suspect)) {
    const uint64_t bytes = bytes_of(*member);
    for (const uint64_t buffer : {member->input, member->output}) {
      if (const Memory* memory = unmapped_since(fault, suspect.launch, buffer, bytes)) return memory;
    }
    if (const Memory* memory = freed_before_call(fault, *member)) return memory;
  }
  return nullptr;
}

const Memory* freed_by_the_records(const FaultContext& fault, const Suspect& suspect) {
  if (suspect.node) {
    return (suspect.node->flags & format::kUsesFreed) != 0 ? freed_under_graph(fault, *graph_of(fault, suspect.launch))
                                                           : nullptr;
  }
  if (suspect.communicates) return freed_under_collective(fault, suspect);
  if (suspect.kind != LaunchKind::kCopy && suspect.kind != LaunchKind::kMemset) return nullptr;
  const format::Transfer& transfer = suspect.launch.transfer;
  const Memory* memory = unmapped_since(fault, suspect.launch, transfer.destination, transfer.bytes);
  return memory != nullptr ? memory : unmapped_since(fault, suspect.launch, transfer.source, transfer.bytes);
}

}  // namespace

bool holds_fault(const FaultContext& fault, const Memory& memory) {
  return fault.has_global_address() && covers(memory, fault.record->address, format::kFaultPageBytes);
}

const Memory* freed_under(const FaultContext& fault, const Suspect& suspect) {
  const Memory* freed = freed_by_the_records(fault, suspect);
  if (!fault.has_global_address() || (freed != nullptr && holds_fault(fault, *freed))) return freed;
  return suspect.has_flag(format::kPointsAtFault) && fault.record->freed.seq != 0 ? &fault.record->freed : nullptr;
}

const Memory* newest_free(const FaultContext& fault) {
  const Memory* newest = newest_release(fault, [](const Memory& memory) { return memory.in_nccl == 0; });
  return newest != nullptr && !is_back(fault, *newest, newest->address, newest->bytes) ? newest : nullptr;
}

}  // namespace ncclguard::diagnosis
