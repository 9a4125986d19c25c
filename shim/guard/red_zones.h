// A pattern behind each plain allocation, in bytes that the driver's own rounding would have left unused.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <map>

#include "guard/probe.h"
#include "progress/contexts.h"

namespace ncclguard::guard {

struct RedZone {
  const progress::Context* context;
  uint64_t requested;
  uint32_t bytes;
  uint32_t serial;
  bool checked;
  bool freeing;  // its address may already have another owner
};
using RedZones = std::map<uint64_t, RedZone>;  // by the allocation's base

// The zone of an allocation that is about to be made. Its entry exists first: an unlisted zone would show in the
// allocation's size.
class PlannedZone {
 public:
  // The context may be null.
  PlannedZone(const progress::Context* context, uint64_t requested);

  // How many to add to the request; 0 where it gets no zone.
  [[nodiscard]] uint32_t bytes() const { return entry_.empty() ? 0 : entry_.mapped().bytes; }

  // The allocation was made. Starts to fill the zone, and waits for nothing.
  void add(uint64_t base);

 private:
  RedZones::node_type entry_;
};

void before_free(uint64_t base);
void after_free(uint64_t base, bool freed);
void red_zones_destroyed(const progress::Context& context);

// Stops checking a zone: another process may now write it, or its damage has been reported. Returns whether it was
// still being checked, under this serial where one is given.
bool retire_red_zone(uint64_t base, uint32_t serial = 0);

// The zone to check behind an allocation; empty where there is none.
Zone red_zone_of(uint64_t base, const progress::Context& context);

// What the driver would have said without the zone: an allocation's size, and whether a transfer fits into it.
uint64_t size_as_requested(uint64_t base, uint64_t reported);
bool reaches_red_zone(uint64_t address, uint64_t bytes);

}  // namespace ncclguard::guard
