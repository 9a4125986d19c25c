// A pattern behind each plain allocation, in bytes that the driver's own rounding would have left unused.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "guard/probe.h"
#include "progress/contexts.h"

namespace ncclguard::guard {

// How many bytes to add to a request; 0 where it gets no zone. The context may be null.
uint32_t red_zone_bytes(const progress::Context* context, uint64_t requested);

// The allocation was made with `bytes` more than requested. Starts to fill them, and waits for nothing.
void add_red_zone(const progress::Context& context, uint64_t base, uint64_t requested, uint32_t bytes);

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
