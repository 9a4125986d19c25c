#include <fmt/format.h>

#include <algorithm>

#include "cli/reading.h"
#include "diagnosis/health/repeat_gpus.h"
#include "report/listing.h"
#include "report/printable.h"

namespace ncclguard::cli {
namespace {

report::Row row_of(const dossier::Attempt& attempt, const diagnosis::Finding& verdict) {
  const std::vector<int> blamed = ranks(verdict);
  const bool found = verdict.kind != diagnosis::Kind::kNone;
  return {{"job", attempt.job},
          {"attempt", int64_t{attempt.number}},
          {"started", dossier::rfc3339(attempt.started)},
          {"seen", int64_t{attempt.ranks_seen()}},
          {"expected", int64_t{attempt.ranks_expected}},
          {"live", attempt.live},
          {"simulated", attempt.simulated},
          {"kind", std::string(name(verdict.kind))},
          {"confidence", std::string(name(verdict.confidence))},
          {"ranks", std::vector<int64_t>(blamed.begin(), blamed.end())},
          {"signature", found ? signature(verdict) : std::string()}};
}

int list_runs(const Arguments& arguments) {
  const dossier::Dossier dossier = read_dossier(arguments.operands);
  symbols::Symbolizer symbolizer;
  diagnosis::RepeatGpus repeats;
  report::Table runs{"runs"};
  for (const dossier::Attempt* attempt : chosen_attempts(dossier, arguments)) {
    const diagnosis::Finding verdict = diagnosis::diagnose({*attempt, symbolizer}).verdict;
    repeats.add(*attempt, verdict);
    runs.rows.push_back(row_of(*attempt, verdict));
    for (const dossier::Process* process : attempt->processes) process->forget_history();
  }
  report::Table gpus{"suspect_gpus"};
  std::string warnings;
  for (const diagnosis::RepeatGpu& gpu : repeats.suspects()) {
    gpus.rows.push_back({{"gpu_uuid", gpu.uuid},
                         {"node", gpu.node},
                         {"jobs", static_cast<int64_t>(gpu.jobs)},
                         {"signatures", static_cast<int64_t>(gpu.signatures)}});
    warnings += fmt::format("suspect GPU: {} on {} was blamed in {} jobs, under {} different signatures\n", gpu.uuid,
                            report::printable(gpu.node), gpu.jobs, gpu.signatures);
  }
  print(wants_json(arguments) ? report::tables_json({runs, gpus}) : report::table_text(runs, "") + warnings);
  warn_of_gaps(dossier);
  return 0;
}

}  // namespace

Verb list_verb() {
  return {.name = "list",
          .summary = "Give one line for each run, and flag GPUs that unlike failures point at",
          .flags = {text_or_json_flag(), {"job", "JOB", "Only this job's attempts."}},
          .operands = "PATH",
          .operands_help = kPathsHelp,
          .run = list_runs};
}

}  // namespace ncclguard::cli
