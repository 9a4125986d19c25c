// Decodes the tables that map a code object's instructions to source lines.
#pragma once

#include <cstdint>
#include <string_view>

#include "callsite/python_layout.h"

namespace ncclguard::callsite::python {

inline constexpr int64_t kInstructionBytes = 2;

// The line of the instruction `offset` bytes into the code, or 0 where it has none. Any bytes may be given as `table`.
uint32_t line_at(LineFormat format, std::string_view table, int32_t first_line, int64_t offset);

}  // namespace ncclguard::callsite::python
