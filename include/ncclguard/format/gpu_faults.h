// What the GPU itself recorded of a fault, and what lay at the address.
#pragma once

#include "ncclguard/format/work.h"

namespace ncclguard::format {

enum class AddressKind : uint32_t {
  kNotObserved,
  kPage,    // the MMU refused an access somewhere in the kFaultPageBytes from `address`
  kExact,   // a multiprocessor refused it
  kOffset,  // the same, in shared or local memory
};
inline constexpr uint64_t kFaultPageBytes = 4096;

enum class Access : uint32_t { kNotObserved, kRead, kWrite, kAtomic };

struct GpuFault {
  static constexpr SectionKind kSection = SectionKind::kGpuFaults;
  uint64_t seq;
  uint32_t context;  // Context::id
  AddressKind address_kind;
  uint64_t address;
  Access access;
  Text kernel;         // the one whose code holds the faulting instruction
  uint32_t pc_offset;  // from that kernel's start
  Text file;           // with `line`, the instruction's source, where the code has line information
  uint32_t line;
  Site allocated_at;
  uint64_t allocation;  // the live allocation that holds the address, or one that lies near it
  uint64_t allocation_bytes;
  Memory freed;  // the newest free that covered the address, if no allocation holds it now
};

static_assert(sizeof(GpuFault) == 128);

}  // namespace ncclguard::format
