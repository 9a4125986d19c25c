// What the driver's core dump (NCCLGUARD_AUTOPSY=1) says about a fault.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dossier/process.h"

namespace ncclguard::symbols {

using Triple = std::array<uint32_t, 3>;

struct CoreFault {
  std::string exception;  // "warp illegal address"; "trap" where a warp merely stopped
  // Mangled, as in a Launch. Empty where the PC lies in a device function whose kernel the dump does not tell.
  std::string kernel;
  std::string function;  // mangled; the one that holds the PC, which is the kernel unless that made a call
  uint64_t pc = 0;
  uint64_t pc_offset = 0;  // within `function`
  // These are absent where the faulting warp had already exited.
  std::optional<Triple> grid_size;
  std::optional<Triple> block_size;
  std::optional<Triple> block;
  std::optional<Triple> thread;  // the first of `threads`
  uint32_t threads = 0;          // the GPU marks all of a warp's active threads, and any of them may have been at fault
};

// Throws dossier::Unreadable for a dump that is damaged, cut short, or holds no fault.
CoreFault parse_core_dump(std::string_view bytes);

// The fault in the dump beside the process's journal, or nothing where it has no dump. Throws as above.
std::optional<CoreFault> read_core_dump(const dossier::Process& process);

}  // namespace ncclguard::symbols
