// Which processes ended first, with no trouble on record to explain it.
#pragma once

#include <vector>

#include "diagnosis/fate.h"
#include "diagnosis/rule.h"

namespace ncclguard::diagnosis {

struct Departure {
  const dossier::Process* process;
  Fate fate;
  dossier::WallTime time;  // on the common timeline
};

struct FirstDepartures {
  std::vector<Departure> together;  // those that ended in the same way at about the same time, earliest first
  size_t survivors = 0;             // processes that clearly went on without them
};

// Empty where something else came first: a stall, an error, a fault.
FirstDepartures first_departures(const Case& job, const Findings& earlier);

// Whether some rank's end is not known, so that it may have come before all that were seen.
bool has_unseen_ends(const dossier::Attempt& attempt);

// Adds the line "host" for a killed process: its size, its limit, and whether memory is known to be why.
void note_host_memory(const dossier::Process& process, const dossier::Attempt& attempt, Finding& finding);

}  // namespace ncclguard::diagnosis
