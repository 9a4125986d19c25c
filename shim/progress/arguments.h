// The pointers among launches' arguments. They stay in memory, and only what they say of a fault reaches the journal.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "progress/contexts.h"

namespace ncclguard::progress {

// Those aligned 8-byte words of a launch's arguments whose values may be addresses. `kernel` is a CUfunction or a
// CUkernel.
std::vector<uint64_t> pointers_among(void* kernel, void** parameters, void** extra);

// Where a kernel's arguments held pointers at its first launch. Later launches copy these words alone.
class PointerSlots {
 public:
  static constexpr size_t kMost = 7;

  void choose(void* kernel, void** parameters);
  // `launch` is the Launch::seq.
  void keep(uint64_t launch, void** parameters) const;

 private:
  // 1 + the parameter's index, above the offset within it. The first 0 ends them.
  std::array<std::atomic<uint32_t>, kMost> slots_{};
};

struct AddressRange {
  uint64_t start = 0;
  uint64_t end = 0;

  [[nodiscard]] bool holds(uint64_t address) const { return address >= start && address < end; }
};

struct PointerTest {
  AddressRange at_fault;
  AddressRange allocation;
  AddressRange below_fault;  // unmapped, and ending at the fault

  // format::kPointsAtFault, kUsesAllocation and kReachesFault.
  [[nodiscard]] uint16_t flags_for(std::span<const uint64_t> pointers) const;
};

// After a fault, for the recent launches on that context's streams.
void flag_launches(const Context& context, const PointerTest& test);

}  // namespace ncclguard::progress
