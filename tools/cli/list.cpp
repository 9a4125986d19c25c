#include <fmt/format.h>

#include <algorithm>

#include "cli/reading.h"
#include "cli/since.h"
#include "report/listing.h"
#include "report/printable.h"
#include "verdict/suspect_gpus.h"

namespace ncclguard::cli {
namespace {

report::Row row_of(const dossier::Attempt& attempt, const report::Description& verdict, bool is_whole) {
  constexpr size_t kLongestCell = 100;
  const auto cell = [&](const std::string& text) {
    return is_whole || text.size() <= kLongestCell ? text : report::printable(text, kLongestCell);
  };
  const bool found = verdict.kind != diagnosis::Kind::kNone;
  return {{"job", attempt.job},
          {"attempt", attempt.number},
          {"started", dossier::rfc3339(attempt.started)},
          {"seen", attempt.ranks_seen()},
          {"expected", attempt.ranks_expected},
          {"live", attempt.live},
          {"simulated", attempt.simulated},
          {"kind", name(verdict.kind)},
          {"confidence", name(verdict.confidence)},
          {"ranks", ranks_of(verdict.where)},
          {"signature", found ? signature(verdict) : std::string()},
          {"action", name(verdict.action)},
          {"node", cell(report::nodes_phrase(verdict.where))},
          {"summary", cell(verdict.summary)}};
}

int list_runs(const Arguments& arguments) {
  const dossier::WallTime since = arguments.has("since") ? parse_since(arguments.get("since"), wall_time_now()) : 0;
  const dossier::Dossier dossier = read_dossier(arguments.operands);
  symbols::Symbolizer symbolizer;
  diagnosis::SuspectGpus repeats;
  report::Table runs{"runs"};
  for (const dossier::Attempt* attempt : chosen_attempts(dossier, arguments)) {
    if (attempt->last_seen < since && !attempt->live) continue;
    const diagnosis::Diagnosis found = diagnosis::diagnose({*attempt, symbolizer});
    repeats.add(*attempt, found.verdict);
    runs.rows.push_back(row_of(*attempt, report::describe_verdict(found), wants_json(arguments)));
    for (const dossier::Process* process : attempt->processes) process->forget_history();
  }
  report::Table gpus{"suspect_gpus"};
  std::string warnings;
  for (const auto& [uuid, gpu] : repeats.suspects()) {
    gpus.rows.push_back(
        {{"gpu_uuid", uuid}, {"node", gpu.node}, {"jobs", gpu.jobs.size()}, {"signatures", gpu.signatures.size()}});
    warnings += fmt::format("suspect GPU: {} on {} was blamed in {} jobs, under {} different signatures\n", uuid,
                            report::printable(gpu.node), gpu.jobs.size(), gpu.signatures.size());
  }
  print(wants_json(arguments) ? report::tables_json({runs, gpus}) : report::table_text(runs, "") + warnings);
  warn_of_gaps(dossier);
  return 0;
}

}  // namespace

Verb list_verb() {
  return {.name = "list",
          .summary = "Give one line for each run, and flag GPUs that unlike failures point at",
          .flags = {text_or_json_flag(),
                    {"job", "JOB", "Only this job's attempts."},
                    {"since", "WHEN",
                     "Only runs that were alive since then: an age such as 12h or 7d, or a time in UTC such as "
                     "2026-01-31T09:30."}},
          .operands = "PATH",
          .operands_help = kPathsHelp,
          .run = list_runs};
}

}  // namespace ncclguard::cli
