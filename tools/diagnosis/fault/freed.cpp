#include "diagnosis/fault/freed.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fault/candidates.h"
#include "diagnosis/fault/graph.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis::fault {
namespace {

using format::Memory;
using format::MemoryEvent;

bool covers(const Memory& memory, uint64_t address, uint64_t bytes) {
  return address != 0 && address < memory.address + memory.bytes &&
         memory.address < address + std::max<uint64_t>(bytes, 1);
}

template <class Predicate>
const Memory* newest_release(const Scene& scene, Predicate wanted) {
  const auto& events = scene.process->history().memory;
  const auto found = std::find_if(events.rbegin(), events.rend(), [&](const Memory& memory) {
    return memory.event != MemoryEvent::kFailedAllocation && memory.time <= scene.time && wanted(memory);
  });
  return found == events.rend() ? nullptr : &*found;
}

// A plain free waits for the GPU and an asynchronous one for its stream, so both are legal with work pending.
const Memory* unmapped_since(const Scene& scene, const format::Launch& launch, uint64_t address, uint64_t bytes) {
  return newest_release(scene, [&](const Memory& memory) {
    return memory.event == MemoryEvent::kUnmap && memory.after_launch >= launch.seq && covers(memory, address, bytes);
  });
}

// An address freed before the call may have been allocated again. Only the extent check knows that it was not.
const Memory* freed_before_call(const Scene& scene, const format::Collective& collective) {
  for (const format::Incident& incident : scene.process->incidents) {
    if (incident.collective != collective.seq || incident.breach.kind != format::BreachKind::kFreed) continue;
    return newest_release(scene, [&](const Memory& memory) { return covers(memory, incident.breach.address, 1); });
  }
  return nullptr;
}

const Memory* freed_under_collective(const Scene& scene, const Suspect& suspect) {
  for (const format::Collective* member : group_of(scene, suspect)) {
    const uint64_t bytes = member->count * member->element_bytes;
    for (const uint64_t buffer : {member->input, member->output}) {
      if (const Memory* memory = unmapped_since(scene, suspect.launch, buffer, bytes)) return memory;
    }
    if (const Memory* memory = freed_before_call(scene, *member)) return memory;
  }
  return nullptr;
}

}  // namespace

const Memory* freed_under(const Scene& scene, const Suspect& suspect) {
  if (suspect.node) {
    return (suspect.node->flags & format::kUsesFreed) != 0 ? &graph_of(scene, suspect.launch)->freed : nullptr;
  }
  if (suspect.communicates) return freed_under_collective(scene, suspect);
  if (suspect.kind != format::LaunchKind::kCopy && suspect.kind != format::LaunchKind::kMemset) return nullptr;
  const format::Transfer& transfer = suspect.launch.transfer;
  const Memory* memory = unmapped_since(scene, suspect.launch, transfer.destination, transfer.bytes);
  return memory != nullptr ? memory : unmapped_since(scene, suspect.launch, transfer.source, transfer.bytes);
}

const Memory* newest_free(const Scene& scene) {
  return newest_release(scene, [](const Memory& memory) { return memory.in_nccl == 0; });
}

std::string free_phrase(const Case& job, const Scene& scene, const Memory& freed) {
  std::string phrase =
      fmt::format("{} at {:#x}, {} {} before the error", size_phrase(freed.bytes), freed.address,
                  freed.event == MemoryEvent::kUnmap ? "unmapped" : "freed",
                  duration_phrase(static_cast<int64_t>(scene.time - std::min(scene.time, freed.time))));
  if (const auto site = site_of(job, *scene.process, freed.site)) phrase += " at " + brief(*site);
  if (const auto site = site_of(job, *scene.process, freed.allocated_at)) {
    phrase += "; allocated at " + brief(*site);
  }
  return phrase;
}

}  // namespace ncclguard::diagnosis::fault
