// What lay at the address that the GPU refused.
#pragma once

#include "analysis/fault/attribution.h"

namespace ncclguard::diagnosis {

enum class Relation { kNull, kInside, kPastEnd, kBeforeStart, kFreed, kFar };

struct Neighbour {
  Relation relation = Relation::kFar;
  uint64_t address = 0;  // this and the rest are 0 for kNull and kFar
  uint64_t bytes = 0;
  uint64_t distance = 0;  // from its end for kPastEnd, and otherwise from its start
  format::Site allocated_at = 0;
  const format::Memory* freed = nullptr;
};

// Empty where nothing can be said.
std::optional<Neighbour> neighbour_of(const FaultContext& fault, const Attribution& blame);

}  // namespace ncclguard::diagnosis
