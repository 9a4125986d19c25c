// What each stream of a process ran, laid out in time for the page and the trace.
//
// The shim records when an operation was submitted and when a poll saw it finished, and no time on the GPU. So the
// operations that one poll found finished share the time since the poll before.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "diagnosis/finding.h"
#include "dossier/process.h"

namespace ncclguard::report {

enum class Progress { kFinished, kFrontier, kQueued };

struct Span {
  const format::Launch* launch = nullptr;
  Progress progress = Progress::kFinished;
  format::Nanos begin = 0;  // for a queued one, both are the end of the timeline
  format::Nanos end = 0;
};

struct Lane {
  const format::Stream* stream = nullptr;
  std::vector<Span> spans;  // in order, never overlapping
};

struct Timeline {
  format::Nanos end = 0;  // the sticky error, else the last sign of life
  std::vector<Lane> lanes;
};

// Reads the process's history, and points into it. Waits and refused launches are left out.
Timeline make_timeline(const dossier::Process& process);

std::string_view name(Progress progress);
std::string span_title(const dossier::Process& process, const Span& span);

// The verdict's causes first, then the other processes by rank.
std::vector<const dossier::Process*> most_telling(const dossier::Attempt& attempt, const diagnosis::Finding& verdict,
                                                  size_t count);

enum class Blame { kNone, kCandidate, kCulprit };

// What the verdict makes of that very launch.
Blame blame_of(const diagnosis::Finding& verdict, const dossier::Process& process, const Span& span);

// The number under that key, or nothing.
std::optional<int64_t> number_in(const std::vector<diagnosis::Detail>& details, std::string_view key);

}  // namespace ncclguard::report
