// The rank whose input first held the NaN that stayed. Loss scaling makes NaNs that pass, and those are no finding.
#include <cctype>

#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

using format::kLargestScalars;

// Loss scaling overflows for a step or two now and then. While it finds its first scale, or where each step has several
// reductions, more calls in a row hold NaN.
constexpr size_t kLongestOverflow = 2;
constexpr size_t kLongestScaledOverflow = 32;

bool was_checked(const Collective& call, format::Check check) { return (call.checks & format::bit(check)) != 0; }

// All ranks run one program, so one's kernels tell.
bool may_scale_loss(const Job& job, const Process& process, const Collective& onset) {
  constexpr int32_t kFloat16 = 6;
  const auto overflowed = [](const Collective& it) {
    return has(it, format::kInputHasNan) && it.count > kLargestScalars;
  };
  return onset.datatype == kFloat16 || std::any_of(process.collectives.data(), &onset, overflowed) ||
         contains(job.attempt.processes.front()->history().text, "amp_update_scale");
}

// The earliest NaN of those that reach the journal's end. One has passed if the same call was later made without it.
// Unless `any_counts`, sampled NaNs must outlast an overflow, and be in more than a metric beside finite gradients.
NonfiniteInput onset_of(const Job& job, const Process& process, bool any_counts) {
  using Key = std::tuple<uint32_t, Operation, uint64_t, int32_t, format::Site>;
  std::set<Key> later_finite;
  std::map<Key, size_t> repeats;
  const Collective* earliest = nullptr;
  bool finite_before = false;
  bool large_finite = false;
  for (auto call = process.collectives.rbegin(); call != process.collectives.rend(); ++call) {
    if (!was_checked(*call, format::Check::kNanScan) && !was_checked(*call, format::Check::kNanSample)) continue;
    const Key key{call->communicator, call->operation, call->count, call->datatype, call->site};
    if (has(*call, format::kInputHasNan)) {
      if (later_finite.contains(key)) break;
      ++repeats[key];
      earliest = &*call;
      finite_before = false;
      continue;
    }
    finite_before = true;
    large_finite = large_finite || call->count > kLargestScalars;
    const bool whole_step = !later_finite.insert(key).second;
    if (call->count > kLargestScalars && (earliest == nullptr || whole_step)) break;
  }
  if (earliest == nullptr) return {};
  if (!any_counts && was_checked(*earliest, format::Check::kNanSample)) {
    // One step may reduce many buckets of one size, so steps are counted by the rarest call that recurs.
    size_t steps = 0;
    for (const auto& [key, count] : repeats) {
      const bool is_metric = std::get<2>(key) <= kLargestScalars && large_finite;
      if (!is_metric && (count > 1 || later_finite.contains(key))) steps = steps == 0 ? count : std::min(steps, count);
    }
    const bool was_finite = ranges::any_of(repeats, [&](const auto& it) { return later_finite.contains(it.first); });
    if (steps <= (was_finite && !may_scale_loss(job, process, *earliest) ? kLongestOverflow : kLongestScaledOverflow))
      return {};
  }
  const bool before_the_records = !finite_before && process.collectives.front().seq > 1;
  if (before_the_records && process.first_nan) return {{}, &process, &*process.first_nan, false};
  return {{}, &process, earliest, before_the_records};
}

bool raised_over_nan(const Process* process) {
  constexpr std::string_view kWords[] = {" nan ", " nans ", " isnan ", " finite ", " nonfinite ", " isfinite "};
  const format::Exception* exception = fatal_exception(*process);
  std::string words = " ";
  for (const unsigned char each : process->text(exception != nullptr ? exception->message : 0))
    words += std::isalpha(each) != 0 ? static_cast<char>(std::tolower(each)) : ' ';
  return mentions(words + " ", kWords);
}

}  // namespace

std::vector<NonfiniteInput> find_nonfinite_input(const Job& job) {
  const bool was_raised = ranges::any_of(job.attempt.processes, raised_over_nan);
  std::vector<NonfiniteInput> onsets;
  for (const Process* process : job.attempt.processes) {
    if (NonfiniteInput onset = onset_of(job, *process, was_raised); onset.call != nullptr)
      onsets.push_back(std::move(onset));
  }
  if (onsets.empty()) return {};
  const auto group_at = [&](const NonfiniteInput& it) {
    return is_collective(*it.call) ? group_of(job.attempt, *it.process, it.call->communicator) : nullptr;
  };
  NonfiniteInput found =
      ranges::min(onsets, {}, [&](auto& it) { return job.clocks.at(*it.process, it.call->checked); });
  const Group* group = group_at(found);
  if (group == nullptr) onsets = {found};
  // Within a communicator its numbers tell where NaN first showed, whatever the clocks say.
  std::erase_if(onsets, [&](const NonfiniteInput& it) { return group_at(it) != group; });
  found = ranges::min(onsets, {}, [](auto& it) { return it.call->number; });
  for (const NonfiniteInput& it : onsets) {
    if (it.call->number == found.call->number)
      found.where.push_back(place_in(job.attempt, *it.process, it.call->communicator));
  }
  const bool on_all = group != nullptr && group->size > 1 && found.where.size() == group->members.size();
  if (on_all || found.before_the_records) found.where.clear();
  found.was_raised = was_raised;
  // Samples may have missed an earlier NaN on another rank.
  found.confidence = proved_if(was_checked(*found.call, format::Check::kNanScan) && !found.where.empty() &&
                               !job.attempt.live && job.attempt.missing_ranks.empty());
  found.when = job.clocks.at(*found.process, found.call->time);
  found.site = job.site(*found.process, found.call->site);
  found.identity = site_key(found.site);
  return {found};
}

}  // namespace ncclguard::diagnosis
