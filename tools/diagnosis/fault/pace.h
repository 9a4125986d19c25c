// How long each kernel usually runs, as far as the polls of its earlier launches tell.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "dossier/process.h"

namespace ncclguard::diagnosis::fault {

class Pace {
 public:
  explicit Pace(const dossier::Process& process);

  // Accurate to about one poll. Nothing for a kernel that was never seen to finish.
  std::optional<format::Nanos> usual(const format::Launch& launch) const;

 private:
  using Key = std::tuple<format::Text, uint32_t, uint32_t, uint32_t>;
  static Key key(const format::Launch& launch);

  std::map<Key, std::vector<format::Nanos>> durations_;  // sorted
};

}  // namespace ncclguard::diagnosis::fault
