// Weighs the rules' findings against each other by table.def, and chooses the verdict.
#pragma once

#include <span>

#include "rules/finding.h"

namespace ncclguard::diagnosis {

enum class Kind {
#define KIND(kind, name) kind,
#include "verdict/table.def"
};

// As the JSON spells them, in the order of Kind.
inline constexpr std::string_view kKindNames[] = {
#define KIND(kind, name) name,
#include "verdict/table.def"
};
inline std::string_view name(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

enum class Rule {
#define RULE(rule, kind, standing, exceptions) rule,
#include "verdict/table.def"
};
inline constexpr Rule kRules[] = {
#define RULE(rule, kind, standing, exceptions) Rule::rule,
#include "verdict/table.def"
};

// The verdict is the finding with the first standing, and among equals the earliest.
enum class Standing {
  kHardware,     // a broken device explains whatever ran on it
  kOrigin,       // known to lead to the failures below: ranks that disagree, a buffer too small for its operation
  kFailure,      // a process's own failure: a device fault, a crash, an NCCL error with a local cause
  kDamage,       // a buffer was overwritten, and the job ran on
  kWrongResult,  // what such damage leads to: outputs that differ, NaN
  kLink,         // errors between ranks that no rank's own failure explains
  kAbsence,      // a rank that died, left or stalled; a deadlock
  kEnded,        // ended from outside
  kUndecided,    // its kind becomes `unknown`, and it blames nobody
  kSymptom,      // what a victim shows. As the verdict it becomes `unknown` too.
  kDefault,      // never listed among the findings
  kAside,        // it stopped nothing, and may have cost time or spoilt results: listed, and never the verdict
  kRecovered,    // the job worked past it: listed, and never the verdict
  kDropped,
};

// A finding as the table weighed it. Those with one signature and standing are merged into the earliest.
struct Ruling : Finding {
  Rule rule{};
  Kind kind = Kind::kUnknown;
  Standing standing = Standing::kDefault;
  std::shared_ptr<const Finding> evidence;  // the finding as its rule made it, of that rule's type
};
std::string signature(const Ruling& ruling);

// It points into the attempt.
struct Diagnosis {
  const Attempt* attempt = nullptr;
  std::shared_ptr<const Job> job;
  Ruling verdict;
  std::vector<Ruling> findings;  // weightiest first
  std::optional<Ruling> rival;   // another failure that may have come first, as far as the hosts' clocks can tell
};

// The order of the rules makes no difference.
Diagnosis diagnose(const Job& job, std::span<const Rule> rules = kRules);

// The exit status of `report`.
enum Status { kNothingFound = 0, kFound = 1, kUnusable = 2, kInconclusive = 3 };
Status status(const Diagnosis& diagnosis);

}  // namespace ncclguard::diagnosis
