#include "cli/reading.h"

namespace ncclguard::report {
#define FORMAT(name, function) std::string function(const Report& report);
#include "cli/formats.def"
#undef FORMAT
}  // namespace ncclguard::report

namespace ncclguard::cli {
namespace {

int run_report(const Arguments& arguments) {
  const std::map<std::string, std::string (*)(const report::Report&)> renderers{
#define FORMAT(name, function) {name, report::function},
#include "cli/formats.def"
#undef FORMAT
  };
  Reading reading(arguments);
  print(renderers.at(arguments.get("format", "text"))(reading.report()));
  return status(reading.diagnosis);
}

}  // namespace

Verb report_verb() {
  Flag format{"format", "FORMAT", "How to print it; by default as text."};
#define FORMAT(name, function) format.choices.emplace_back(name);
#include "cli/formats.def"
#undef FORMAT
  return {.name = "report",
          .summary = "Name the cause of a job's failure, live or ended",
          .flags = with_reading_flags({format}),
          .operands = "PATH",
          .operands_help = kPathsHelp,
          .run = run_report};
}

}  // namespace ncclguard::cli
