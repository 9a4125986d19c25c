#include "analysis/fault/address.h"

#include "analysis/fault/freed.h"

namespace ncclguard::diagnosis {
namespace {

// An overrun can run into memory that happens to have been freed.
const format::Memory* telling_free(const FaultContext& fault, const Attribution& blame) {
  if (blame.freed() != nullptr && holds_fault(fault, *blame.freed())) return blame.freed();
  const bool overran = !blame.candidates.empty() && blame.candidates[0].has_flag(format::kUsesAllocation);
  return fault.record->freed.seq != 0 && !overran ? &fault.record->freed : nullptr;
}

}  // namespace

std::optional<Neighbour> neighbour_of(const FaultContext& fault, const Attribution& blame) {
  if (!fault.has_global_address()) return std::nullopt;
  const format::GpuFault& record = *fault.record;
  const uint64_t address = record.address;
  // It may lie in shared, managed or host memory.
  if (record.address_kind == format::AddressKind::kExact && record.allocation_bytes == 0) return std::nullopt;
  if (fault.is_near_null()) return Neighbour{Relation::kNull};
  if (const format::Memory* freed = telling_free(fault, blame)) {
    const uint64_t distance = address - std::min(address, freed->address);
    return Neighbour{Relation::kFreed, freed->address, freed->bytes, distance, freed->allocated_at, freed};
  }
  if (record.allocation_bytes == 0) return Neighbour{};
  Neighbour near{Relation::kInside, record.allocation, record.allocation_bytes, 0, record.allocated_at};
  if (address < near.address) {
    near.distance = near.address - address;
    near.relation = Relation::kBeforeStart;
  } else if (near.distance = address - near.address; near.distance >= near.bytes) {
    near.distance -= near.bytes;
    near.relation = Relation::kPastEnd;
  }
  return near;
}

}  // namespace ncclguard::diagnosis
