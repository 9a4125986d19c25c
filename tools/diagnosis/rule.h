// A rule looks at one attempt and adds what it finds. Each has a file of its own and a line in rules.def.
#pragma once

#include <memory>
#include <vector>

#include "diagnosis/finding.h"
#include "dossier/attempt.h"

namespace ncclguard::symbols {
class Symbolizer;
}

namespace ncclguard::diagnosis {

// A rule reads the history of at most this many processes, so that a job of any size fits in time and memory.
inline constexpr size_t kMaxSuspects = 32;

class Clocks;
struct Waits;

struct Case {
  const dossier::Attempt& attempt;
  symbols::Symbolizer& symbolizer;

  // Worked out at the first call; see clocks.h and waits.h.
  const Clocks& clocks() const;
  const Waits& waits() const;

  mutable std::shared_ptr<const Clocks> known_clocks;
  mutable std::shared_ptr<const Waits> known_waits;
};

using Findings = std::vector<Finding>;

#define RULE(function) void function(const Case& job, Findings& findings);
#include "diagnosis/rules.def"
#undef RULE

}  // namespace ncclguard::diagnosis
