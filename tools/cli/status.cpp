#include "report/status/status.h"

#include "cli/reading.h"

namespace ncclguard::cli {
namespace {

int show_status(const Arguments& arguments) {
  const std::map<std::string, std::string (*)(const report::Status&)> renderers{
      {"text", report::status_text}, {"json", report::status_json}, {"prometheus", report::status_metrics}};
  symbols::Symbolizer symbolizer(checked_sysroot(arguments));
  const dossier::WallTime now = wall_time_now();
  const dossier::Dossier dossier = read_dossier(arguments.operands);
  const dossier::Attempt& attempt = present_attempt(chosen_attempts(dossier, arguments), now);
  const diagnosis::Diagnosis found = diagnosis::diagnose({attempt, symbolizer});
  const report::Report report(dossier, found);
  print(renderers.at(arguments.get("format", "text"))({report, now}));
  return 0;
}

}  // namespace

Verb status_verb() {
  return {.name = "status",
          .summary = "Say what a job is doing now: its step, its pace, and who waits for whom",
          .flags = with_live_flags(
              {{"format", "FORMAT", "How to print it; by default as text.", {"text", "json", "prometheus"}}}),
          .operands = "PATH",
          .operands_help = kPathsHelp,
          .run = show_status};
}

}  // namespace ncclguard::cli
