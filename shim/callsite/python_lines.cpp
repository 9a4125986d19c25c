#include "callsite/python_lines.h"

namespace ncclguard::callsite::python {
namespace {

// Pairs of (bytes until the line changes, the change).
int64_t line_in_steps(std::string_view table, int64_t line, int64_t offset) {
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    offset -= static_cast<uint8_t>(table[at]);
    if (offset < 0) break;
    line += static_cast<int8_t>(table[at + 1]);
  }
  return line;
}

// Pairs of (length of a range in bytes, its line less the previous range's).
int64_t line_in_ranges(std::string_view table, int64_t line, int64_t offset) {
  constexpr int8_t kNoLine = INT8_MIN;
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    const auto change = static_cast<int8_t>(table[at + 1]);
    if (change != kNoLine) line += change;
    offset -= static_cast<uint8_t>(table[at]);
    if (offset < 0) return change == kNoLine ? 0 : line;
  }
  return 0;
}

// Six bits to a byte, the lowest first; the lowest bit of all is the sign.
int64_t signed_varint(std::string_view bytes) {
  constexpr unsigned kBits = 6;
  constexpr unsigned kMore = 1U << kBits;
  constexpr size_t kLongest = 6;
  int64_t value = 0;
  for (size_t at = 0; at < bytes.size() && at < kLongest; ++at) {
    const auto byte = static_cast<uint8_t>(bytes[at]);
    value |= static_cast<int64_t>(byte % kMore) << (kBits * at);
    if ((byte & kMore) == 0) break;
  }
  return value % 2 != 0 ? -(value / 2) : value / 2;
}

// Only an entry's first byte has its top bit set. Below that are four bits of form, and three that count its
// instructions less one.
int64_t line_in_locations(std::string_view table, int64_t line, int64_t offset) {
  constexpr unsigned kEntryStart = 0x80;
  constexpr unsigned kOneLine = 10;  // this form and the next two advance by 0, 1 and 2 lines
  constexpr unsigned kNoColumns = 13;
  constexpr unsigned kLong = 14;
  constexpr unsigned kNoLocation = 15;
  for (size_t at = 0; at < table.size(); ++at) {
    const auto head = static_cast<uint8_t>(table[at]);
    if (head < kEntryStart) continue;
    const unsigned form = (head >> 3U) & 0xfU;
    if (form == kNoColumns || form == kLong) line += signed_varint(table.substr(at + 1));
    if (form >= kOneLine && form < kNoColumns) line += form - kOneLine;
    offset -= ((head & 0x7U) + 1) * kInstructionBytes;
    if (offset < 0) return form == kNoLocation ? 0 : line;
  }
  return 0;
}

}  // namespace

uint32_t line_at(LineFormat format, std::string_view table, int32_t first_line, int64_t offset) {
  int64_t line = first_line;
  if (offset >= 0 && format == LineFormat::kSteps) line = line_in_steps(table, line, offset);
  if (offset >= 0 && format == LineFormat::kRanges) line = line_in_ranges(table, line, offset);
  if (offset >= 0 && format == LineFormat::kLocations) line = line_in_locations(table, line, offset);
  return line > 0 && line <= INT32_MAX ? static_cast<uint32_t>(line) : 0;
}

}  // namespace ncclguard::callsite::python
