#include "report/printable.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdint>

namespace ncclguard::report {
namespace {

bool is_harmless(uint32_t code) {
  const auto within = [code](uint32_t first, uint32_t last) { return code >= first && code <= last; };
  const bool control = code < ' ' || within(0x7f, 0x9f);
  const bool reorders = within(0x200e, 0x200f) || within(0x2028, 0x202e) || within(0x2066, 0x2069);
  return !control && !reorders && !within(0xd800, 0xdfff) && code <= 0x10ffff;
}

// The length of the harmless character at the start of `text`, or 0.
size_t character_length(std::string_view text) {
  constexpr std::array<uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};  // by length; below it is an overlong form
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return is_harmless(lead) ? 1 : 0;
  if (length == 1 || length >= kSmallest.size() || length > text.size()) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (size_t index = 1; index < length; ++index) {
    const auto next = static_cast<unsigned char>(text[index]);
    if (std::countl_one(next) != 1) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  return code >= kSmallest.at(length) && is_harmless(code) ? length : 0;
}

}  // namespace

std::string printable(std::string_view raw, size_t longest) {
  std::string text;
  while (!raw.empty()) {
    if (text.size() >= longest) return text + "...";
    const size_t length = character_length(raw);
    const char first = raw.front();
    if (length != 0) {
      text += raw.substr(0, length);
    } else {
      text += first == '\n'   ? "\\n"
              : first == '\t' ? "\\t"
                              : fmt::format("\\x{:02x}", static_cast<unsigned char>(first));
    }
    raw.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

std::string printable(std::string_view raw) { return printable(raw, std::string::npos); }

}  // namespace ncclguard::report
