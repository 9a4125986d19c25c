// How a state record ends: with a sum of all that precedes, since launchers cut long lines and mix them with others.
#pragma once

#include <cstdint>
#include <string_view>

#include "ncclguard/fnv1a.h"

namespace ncclguard::format::state {

inline constexpr std::string_view kSumKey = R"(,"sum":")";
inline constexpr unsigned kSumDigits = 8;  // hex
inline constexpr std::string_view kClosing = R"("})";

// Of the bytes from the opening brace up to kSumKey.
constexpr uint32_t sum(std::string_view bytes) { return static_cast<uint32_t>(fnv1a(bytes)); }

}  // namespace ncclguard::format::state
