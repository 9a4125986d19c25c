// The GPU's address space. It is ordinary host memory, which no running kernel ever loses: a simulated kernel's wild
// access is found by looking it up here, and can never raise a signal.
#pragma once

#include "driver/state.h"

namespace sim::memory {

inline constexpr size_t kPageBytes = 2 << 20;

enum class Kind { kPlain, kManaged, kPooled, kMapped, kOpened, kHostAllocated, kHostRegistered };

struct Allocation {
  uintptr_t address;
  size_t bytes;  // as requested
  Kind kind;
  Context* context;  // null for a mapping, which outlives contexts
  bool accessible = true;
  std::shared_ptr<void> backing;  // gives the memory back when dropped

  bool on_host() const { return kind == Kind::kHostAllocated || kind == Kind::kHostRegistered; }
};

size_t capacity();
size_t available(CUdevice device);
// Counts against the device's capacity while the result lives.
std::shared_ptr<void> charge(CUdevice device, size_t bytes);

bool in_arena(uintptr_t address);
uintptr_t reserve(size_t bytes);
void unreserve(uintptr_t address, size_t bytes);
// Drops the contents. Unless an operation is running, the host cannot touch the addresses afterwards either.
void discard(uintptr_t address, size_t bytes);

uintptr_t allocate(Context& context, size_t bytes, Kind kind);
void add(Allocation allocation);
void release(uintptr_t address);
void release_all_of(const Context& context);

// The allocation whose requested bytes hold the address, or null.
Allocation* find(uintptr_t address);
// Whether a copy may use these bytes: they lie in one allocation, or in adjacent mappings.
bool covers(uintptr_t address, size_t bytes);
// What a kernel can touch without a fault: whole pages, whoever asked for them.
Range pages_around(uintptr_t address);
uint64_t version();

// sharing.cpp
// If these bytes are another process's, brings this process's copy of them up to date.
void refresh_opened(uintptr_t address, size_t bytes);

}  // namespace sim::memory
