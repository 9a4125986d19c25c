// From the address of an instruction to its kernel and source line.
//
// CUDA has no call for a function's address, and after a fault it answers no call at all. So this reads the driver's
// own objects, at offsets that it finds by looking at two kernels of the shim's.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "fault/line_table.h"
#include "ncclguard/format.h"

namespace ncclguard::fault {

struct OwnKernels {
  const void* module = nullptr;
  struct Kernel {
    const void* function = nullptr;
    const char* name = nullptr;
  };
  std::array<Kernel, 2> kernels;
};

struct LoadedKernel {
  const void* function;  // a CUfunction, which may have been unloaded since
  format::Text name;
};

struct Instruction {
  format::Text kernel;
  uint32_t offset;
  std::optional<SourceLine> source;
};

// The instruction at `lowest`, if one kernel holds both addresses. `kernels` come newest first, since a new one may lie
// where an unloaded one did. Empty too for a driver whose objects give no clear answer.
std::optional<Instruction> find_instruction(const OwnKernels& own, std::span<const LoadedKernel> kernels,
                                            uint64_t lowest, uint64_t highest);

}  // namespace ncclguard::fault
