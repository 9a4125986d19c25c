// A cubin's table of source lines, with a sequence taken to start at every byte.
#include <cstddef>
#include <cstdint>

#include "fault/line_table.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ncclguard::fault::SequenceStarts starts;
  for (size_t offset = 0; offset < size; ++offset) starts.emplace_hint(starts.end(), offset, 0);
  ncclguard::fault::find_line({reinterpret_cast<const char*>(data), size}, starts, 0x40);
  return 0;
}
