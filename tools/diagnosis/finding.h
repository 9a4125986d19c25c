// What a rule concludes. Views print findings without knowing which rule made them.
// Strings may hold raw bytes from the job: making them safe is each view's task.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "dossier/attempt.h"

namespace ncclguard::diagnosis {

enum class Kind {
  kNone,
  kDeviceFault,
  kBufferCorruption,
  kNonfiniteInput,
  kCollectiveMismatch,
  kDeadlock,
  kRankDied,
  kRankStalled,
  kNcclError,
  kNetwork,
  kHardware,
  kHostCrash,
  kTerminated,
  kUnknown,
};
inline constexpr size_t kKindCount = static_cast<size_t>(Kind::kUnknown) + 1;
enum class Confidence { kProved, kLikely, kUnknown };
enum class Action { kNone, kFixCode, kFixConfig, kRetry, kDrain, kInvestigate };

// As the JSON spells them.
std::string_view name(Kind kind);
std::string_view name(Confidence confidence);
std::string_view name(Action action);

// Which finding becomes the verdict: the lowest standing, and among equals the earliest.
enum class Standing {
  kHardware,     // a broken device explains whatever ran on it
  kOrigin,       // known to lead to the failures below: ranks that disagree, a buffer too small for its operation
  kFailure,      // a process's own failure: a device fault, a crash, an NCCL error with a local cause
  kDamage,       // a buffer was overwritten, and the job ran on
  kWrongResult,  // what such damage leads to: outputs that differ, NaN
  kLink,         // errors between ranks that no rank's own failure explains
  kAbsence,      // a rank that died, left or stalled; a deadlock
  kEnded,        // ended from outside
  kSymptom,      // what a victim shows. If nothing explains it, the verdict is `unknown`.
  kRecovered,    // the job worked past it: listed, and never the verdict
};

struct SourceSite {
  std::string file;
  int line = 0;  // 0 where only the function is known
  std::string function;
};

// A rank that is blamed. `process` is null for one that left no file.
struct Place {
  int rank = dossier::kNoRank;
  const dossier::Process* process = nullptr;
  uint32_t context = 0;  // Context::id of its GPU; 0 for the one that the process works on
};
const format::Context* gpu_of(const Place& place);  // or null

// One line of the text report, under a label of at most 9 characters.
struct Evidence {
  std::string label;
  std::string text;
};

// A value for scripts, in the JSON object of its finding or candidate. A dotted key nests: "graph.replay",
// "windows.0.first".
struct Detail {
  std::string key;
  std::variant<int64_t, bool, std::string, std::vector<int64_t>> value;
};

// Something else that may be the cause; likeliest first.
struct Candidate {
  int rank = dossier::kNoRank;
  std::string title;   // what a person reads
  std::string reason;  // why it stands where it does
  std::string kernel;  // demangled and whole; empty is null, here and below
  std::string stream;
  std::optional<SourceSite> site;
  std::vector<Detail> details;
};

struct Finding {
  Kind kind = Kind::kUnknown;
  Confidence confidence = Confidence::kLikely;
  Standing standing = Standing::kFailure;
  Action action = Action::kInvestigate;
  dossier::WallTime when = 0;  // by the clock of the first process in `where`

  std::vector<Place> where;  // the cause, never its victims; empty blames nobody
  std::string summary;       // follows "device fault on rank 3 (proved): ", so it need not name these
  std::string kernel;
  std::string stream;
  std::optional<SourceSite> site;
  std::optional<int> code;
  std::optional<int> xid;
  // What stays the same when this bug recurs: no rank, address, time or folder. It is hashed with the kind into the
  // signature. Findings with one signature and standing are merged into the earliest, so a rule may make one per rank.
  std::string identity;

  std::vector<Evidence> evidence;  // the views add "where", "candidate", "next" and "coverage"
  std::vector<Candidate> candidates;
  std::vector<Detail> details;
  std::string next;  // what to do
};

std::string signature(const Finding& finding);
std::vector<int> ranks(const Finding& finding);  // sorted, each once

}  // namespace ncclguard::diagnosis
