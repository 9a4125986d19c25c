// The hash of ids, sums and signatures. Files and users keep those, so it must never change. Signal-safe.
#pragma once

#include <cstdint>
#include <string_view>

namespace ncclguard {

constexpr uint64_t fnv1a(std::string_view bytes, uint64_t so_far = 0xcbf2'9ce4'8422'2325) {
  constexpr uint64_t kPrime = 0x100'0000'01b3;
  for (const char byte : bytes) so_far = (so_far ^ static_cast<unsigned char>(byte)) * kPrime;
  return so_far;
}

}  // namespace ncclguard
