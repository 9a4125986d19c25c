// Looks an instruction up in a cubin's DWARF line table, of version 2 to 4. The bytes may be anything.
//
// The shim does this itself, since the code is only in the faulted process's memory and belongs in no dossier.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace ncclguard::fault {

struct SourceLine {
  std::string file;
  uint32_t line = 0;
};

// The sequences to search: for the place of each one's address in the table, what its relocation adds.
using SequenceStarts = std::map<uint64_t, uint64_t>;

// For code that was inlined from CUDA's or Triton's own sources, this gives the line that called it.
std::optional<SourceLine> find_line(std::string_view table, const SequenceStarts& starts, uint64_t address);

}  // namespace ncclguard::fault
