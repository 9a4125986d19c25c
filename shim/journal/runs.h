// Sorts dossiers into runs, and runs into the order in which pruning removes them. Signal-safe.
#pragma once

#include <cstdint>
#include <span>

#include "journal/catalog.h"

namespace ncclguard::journal {

// A job's processes whose lives overlap, or that are ranks of one launch.
struct Run {
  std::span<Entry> members;
  uint64_t bytes = 0;
  int64_t ended = 0;
  uint64_t failure = 0;  // that of the process that failed first; 0 for a clean run
  bool live = false;
  bool own = false;
  bool readable = false;
  bool begins_crash_loop = false;  // its job's first failure, and not the last
  bool repeated = false;           // a later run failed in the same way
};

struct EndedRuns {
  std::span<Run> removable;       // the least useful first
  std::span<Run> fresh_failures;  // the last day's that are no repeats, oldest first; they go after those
  uint64_t bytes = 0;             // of all ended runs, with their jobs' folders
};

// Reorders `entries`. `room` has a place for each of them.
EndedRuns find_ended_runs(std::span<Entry> entries, const Folder& own, std::span<Run> room);

}  // namespace ncclguard::journal
