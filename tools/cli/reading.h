// What the verbs that read dossiers share.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cli/verb.h"
#include "dossier/dossier.h"
#include "report/report.h"
#include "symbols/symbolizer.h"
#include "verdict/verdict.h"

namespace ncclguard::cli {

inline constexpr const char* kPathsHelp =
    "Dossier folders, job logs or archives of either, or - for standard input. By default the folder that the shim "
    "uses.";

// --job, --attempt and --sysroot, after `own`.
std::vector<Flag> with_reading_flags(std::vector<Flag> own);
// --job and --sysroot, for the verbs that look at a job's present state.
std::vector<Flag> with_live_flags(std::vector<Flag> own);

// The folder for a Symbolizer.
std::string checked_sysroot(const Arguments& arguments);

dossier::WallTime wall_time_now();

// The pause after a look at a job: at least `interval`, and `factor` times as long as the look took.
inline std::chrono::nanoseconds rest_after(std::chrono::nanoseconds work, std::chrono::nanoseconds interval,
                                           int factor) {
  return std::max(interval, factor * work);
}

Flag text_or_json_flag();
inline bool wants_json(const Arguments& arguments) { return arguments.get("format") == "json"; }

// Says on standard error what could not be read.
void warn_of_gaps(const dossier::Dossier& dossier);

// Shows progress on a terminal, and refuses in one line where nothing is readable.
dossier::Dossier read_dossier(const std::vector<std::string>& paths);

// Of these attempts, oldest first: the newest job's latest failed one, else its latest. With `of_any_job`, the
// failed one may be an older job's.
diagnosis::Diagnosis diagnose_newest(const std::vector<const dossier::Attempt*>& attempts,
                                     symbols::Symbolizer& symbolizer, bool of_any_job = false);

// Of these attempts, oldest first: the newest that is alive, else the newest.
const dossier::Attempt& present_attempt(const std::vector<const dossier::Attempt*>& attempts, dossier::WallTime now);

// Those that --job and --attempt leave; refuses if there is none.
std::vector<const dossier::Attempt*> chosen_attempts(const dossier::Dossier& dossier, const Arguments& arguments);

// The paths in the operands, read, and the attempt that the flags choose, diagnosed.
struct Reading {
  explicit Reading(const Arguments& arguments);
  report::Report report() { return {dossier, diagnosis}; }

  symbols::Symbolizer symbolizer;
  dossier::Dossier dossier;
  diagnosis::Diagnosis diagnosis;
};

}  // namespace ncclguard::cli
