// The rank whose input first held the NaN that stayed. Loss scaling makes NaNs that pass, and those are no finding.
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

#include "diagnosis/clocks.h"
#include "diagnosis/rule.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using format::Collective;

// Barriers, counters and flags stay finite while a model is full of NaN.
constexpr uint64_t kLargestScalars = 16;

struct Onset {
  const Process* process;
  const Collective* call;
  bool first_recorded;  // older records are gone, so the NaNs may have begun sooner
};

bool scanned(const Collective& call) { return (call.checks & format::bit(format::Check::kNanScan)) != 0; }
bool has_nan(const Collective& call) { return (call.flags & format::kInputHasNan) != 0; }

// The earliest NaN of those that reach the journal's end. One has passed if the same call was later made without it.
std::optional<Onset> onset_of(const Process& process) {
  std::set<std::tuple<uint32_t, format::Operation, uint64_t, int32_t, format::Site>> later_finite;
  const Collective* earliest = nullptr;
  bool finite_before = false;
  for (auto call = process.collectives.rbegin(); call != process.collectives.rend(); ++call) {
    if (!scanned(*call)) continue;
    const std::tuple key{call->communicator, call->operation, call->count, call->datatype, call->site};
    if (has_nan(*call)) {
      if (later_finite.contains(key)) break;
      earliest = &*call;
      finite_before = false;
      continue;
    }
    finite_before = true;
    const bool whole_step = !later_finite.insert(key).second;
    if (call->count > kLargestScalars && (earliest == nullptr || whole_step)) break;
  }
  if (earliest == nullptr) return std::nullopt;
  return Onset{&process, earliest, !finite_before && process.collectives.front().seq > 1};
}

const dossier::Group* group_of(const Case& job, const Onset& onset) {
  const format::Communicator* end = onset.process->communicator(onset.call->communicator);
  return end != nullptr && onset.call->operation < format::Operation::kSend ? job.attempt.group_of(*end) : nullptr;
}

// The onsets at the collective where NaN first showed. Within a communicator its numbers tell, whatever the clocks say.
std::vector<Onset> first_onsets(const Case& job, std::vector<Onset> onsets) {
  const auto time = [&](const Onset& onset) { return job.clocks().at(*onset.process, onset.call->checked); };
  const Onset earliest = *std::min_element(onsets.begin(), onsets.end(),
                                           [&](const Onset& a, const Onset& b) { return time(a) < time(b); });
  const dossier::Group* group = group_of(job, earliest);
  if (group == nullptr) return {earliest};
  std::erase_if(onsets, [&](const Onset& onset) { return group_of(job, onset) != group; });
  uint64_t number = earliest.call->number;
  for (const Onset& onset : onsets) number = std::min(number, onset.call->number);
  std::erase_if(onsets, [&](const Onset& onset) { return onset.call->number != number; });
  return onsets;
}

}  // namespace

void find_nonfinite_input(const Case& job, Findings& findings) {
  std::vector<Onset> onsets;
  for (const Process* process : job.attempt.processes) {
    if (const std::optional<Onset> onset = onset_of(*process)) onsets.push_back(*onset);
  }
  if (onsets.empty()) return;
  const std::vector<Onset> first = first_onsets(job, std::move(onsets));
  const auto& [process, call, first_recorded] = first.front();
  const dossier::Group* group = group_of(job, first.front());
  const bool on_all = group != nullptr && group->size > 1 && first.size() == group->members.size();
  Finding finding{
      .kind = Kind::kNonfiniteInput,
      .confidence = on_all || first_recorded || job.attempt.live || !job.attempt.missing_ranks.empty()
                        ? Confidence::kLikely
                        : Confidence::kProved,
      .standing = Standing::kWrongResult,
      .when = process->wall(call->time),
      .summary = fmt::format("the input of {} held NaN, and NaNs go on to the last record", collective_name(*call)),
      .site = site_of(job, *process, call->site),
      .details = {{"nan_offset", static_cast<int64_t>(call->nan_offset)}},
      .next =
          "look at that rank's batch and the step before it; if it recurs on the same GPU with other data, suspect the "
          "GPU"};
  finding.identity = site_identity(finding.site);
  note_collective(*process, *call, finding);
  finding.evidence.push_back({"called", site_line(job, *process, call->site)});
  finding.evidence.push_back({"NaN", fmt::format("at byte {} of the input", call->nan_offset)});
  if (first_recorded || on_all) {
    finding.evidence.push_back({"origin", first_recorded ? "not observed: it lies before the oldest record"
                                                         : "every rank that was seen had NaN at the same call"});
    finding.next = "look for what all ranks share: the learning rate, the loss, a checkpoint";
  } else {
    for (const Onset& onset : first) {
      const format::Communicator* end = onset.process->communicator(onset.call->communicator);
      const uint32_t context = end != nullptr ? end->context : 0;
      finding.where.push_back({job.attempt.rank_of(*onset.process, context), onset.process, context});
    }
  }
  findings.push_back(std::move(finding));
}

}  // namespace ncclguard::diagnosis
