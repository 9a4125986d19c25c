// A bundle is a gzipped tar of dossier folders, so `tar czf` makes one too.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dossier/bytes.h"
#include "dossier/sources.h"

namespace ncclguard::dossier {

inline constexpr std::string_view kBundleMagic = "\x1f\x8b";

struct BundleLimits {
  uint64_t members = 1 << 18;
  uint64_t member_bytes = uint64_t{256} << 20;
  uint64_t total_bytes = uint64_t{64} << 30;  // holes in sparse members do not count
};

// Adds its journals and state records, unpacked into one temporary file that has no name: no member is ever written
// under its own. What precedes damage or a limit is kept, and the rest becomes a gap.
void add_bundle(Sources& sources, Bytes& bundle, const std::string& path, const BundleLimits& limits = {});

struct BundleMember {
  std::string name;
  std::function<std::string()> contents;  // called once, so that only one member is in memory
};

// Throws std::runtime_error where the descriptor cannot be written.
void write_bundle(int descriptor, const std::vector<BundleMember>& members);

}  // namespace ncclguard::dossier
