#include "report/coverage.h"

#include <fmt/format.h>

#include "analysis/digests.h"
#include "analysis/facts.h"
#include "analysis/overflow.h"
#include "report/words.h"

namespace ncclguard::report {
namespace {

// In the order of format::Check.
constexpr std::array<Count, format::kCheckCount> kChecks{{{"extent", "extent"},
                                                          {"red_zone", "red zone"},
                                                          {"input_canary", "input canary"},
                                                          {"output_canary", "output canary"},
                                                          {"borrowed_bands", "borrowed bands"},
                                                          {"staging_bands", "staging bands"},
                                                          {"nan_scan", "NaN scan"},
                                                          {"nan_sample", "NaN sample"}}};

// In the order of format::Skip, after kNone.
constexpr std::array<Count, format::kSkipCount - 1> kSkips{{{"unknown_type", "unknown type or size"},
                                                            {"unknown_memory", "memory whose allocation was not seen"},
                                                            {"failed_extent", "the extent check had failed"},
                                                            {"non_blocking", "non-blocking communicator"},
                                                            {"single_connection", "CUDA_DEVICE_MAX_CONNECTIONS=1"},
                                                            {"no_room", "too many operations in flight"},
                                                            {"no_kernels", "the guard kernels could not run"},
                                                            {"not_staged", "could not be staged"},
                                                            {"copy_engine", "run on copy engines"}}};

using enum format::SectionKind;
constexpr std::pair<format::SectionKind, std::string_view> kTables[]{
    {kText, "text"},           {kFrames, "frames"},   {kModules, "modules"},        {kFacts, "facts"},
    {kIncidents, "incidents"}, {kThreads, "threads"}, {kContexts, "contexts"},      {kStreams, "streams"},
    {kLaunches, "launches"},   {kGraphs, "graphs"},   {kGraphNodes, "graph_nodes"}, {kCommunicators, "communicators"}};

}  // namespace

std::string_view skip_key(format::Skip skip) {
  const auto index = static_cast<size_t>(skip);
  return index == 0 ? "" : index <= kSkips.size() ? kSkips.at(index - 1).key : "other";
}

Coverage measure_coverage(const Attempt& attempt) {
  Coverage coverage{.checks = {kChecks.begin(), kChecks.end()}, .skipped = {kSkips.begin(), kSkips.end()}};
  using Totals = format::Coverage;
  for (const Process* process : attempt.processes) {
    const Totals& own = process->coverage;
    for (const auto total : {&Totals::kernels, &Totals::replayed_kernels, &Totals::transfers, &Totals::replays,
                             &Totals::untagged, &Totals::collectives}) {
      coverage.totals.*total += own.*total;
    }
    for (size_t index = 0; index < kChecks.size(); ++index) coverage.checks[index].count += own.checks[index];
    for (size_t index = 0; index < kSkips.size(); ++index) coverage.skipped[index].count += own.skips[index + 1];
    if (own.unseen_nccl_kernels != 0) coverage.static_nccl.push_back(attempt.rank_of(*process));
    for (const NamedFact& call : facts_under(*process, format::fact::kUnwatchedCall)) {
      coverage.unwatched_calls.emplace(call.name);
    }
    for (const auto& [table, name] : kTables) {
      if (overflowed(*process, table)) coverage.full_tables[name].push_back(place_of(attempt, *process));
    }
    if (process->origin == dossier::Origin::kStateRecord)
      coverage.from_state_records.push_back(attempt.rank_of(*process));
  }
  for (const Comparison& comparison : compare_digests(attempt)) {
    if (comparison.comparable()) {
      coverage.outputs_compared += comparison.agreed + comparison.differed;
      continue;
    }
    coverage.not_comparable.push_back(fmt::format("{} on communicator {:016x} of {} ranks",
                                                  operation_name(comparison.operation), comparison.group->id,
                                                  comparison.group->size));
  }
  return coverage;
}

}  // namespace ncclguard::report
