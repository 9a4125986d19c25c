// Reading Python source.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ncclguard/sites.h"

namespace ncclguard {

inline constexpr size_t kLargestSource = 1 << 20;

inline std::vector<std::string_view> lines_of(std::string_view source, size_t most = SIZE_MAX) {
  std::vector<std::string_view> lines;
  while (!source.empty() && lines.size() < most) {
    lines.push_back(source.substr(0, source.find('\n')));
    source.remove_prefix(std::min(source.size(), lines.back().size() + 1));
  }
  return lines;
}

// The name of the function around the assert at that line, or nothing where the line holds no assert. The driver gives
// the function of a Triton kernel's assert as "unknown".
inline std::string_view function_with_assert(std::string_view source, size_t line) {
  constexpr std::string_view kDef = "def ";
  const std::vector<std::string_view> lines = lines_of(source, line);
  if (lines.empty() || lines.size() != line || !sites::contains(lines.back(), "assert")) return {};
  const size_t depth = lines.back().find_first_not_of(" \t");
  for (auto above = lines.rbegin(); above != lines.rend(); ++above) {
    const size_t indent = above->find_first_not_of(" \t");
    if (indent >= depth || !above->substr(indent).starts_with(kDef)) continue;
    const std::string_view name = above->substr(indent + kDef.size());
    return name.substr(0, name.find_first_of("( "));
  }
  return {};
}

}  // namespace ncclguard
