#include "dossier/steps_from_calls.h"

#include "ncclguard/step_finder.h"

namespace ncclguard::dossier {
namespace {

using format::Collective;
using format::Micros;
using format::Nanos;

Micros micros_between(Nanos from, Nanos to) { return format::micros(before(to, from)); }

// Only the host's calls were timed, so only a late host shows. A host that never waits for its GPU calls long before
// the GPU arrives, and says nothing.
format::Step measure(uint64_t number, const Collective* before, const Collective* last) {
  Micros longest = 0;
  bool caught_up = false;
  for (const Collective* call = before + 1; call <= last; ++call) {
    longest = std::max(longest, micros_between(call->time, call->checked));
    caught_up = caught_up || (call[-1].checked != 0 && call[-1].checked <= call->time);
  }
  const Micros length = micros_between(before->checked, last->checked);
  const bool is_measured = caught_up && longest <= length && last->graph == 0;
  return {
      number, last->checked, length, is_measured ? longest : format::kNotMeasured, length - std::min(length, longest),
      length};
}

format::HostGap longest_gap(const std::vector<format::Launch>& launches) {
  format::HostGap longest{};
  for (size_t index = 1; index < launches.size(); ++index) {
    const format::Launch& after = launches[index - 1];
    const Micros length = after.seen_finished != 0 ? micros_between(after.seen_finished, launches[index].time) : 0;
    if (length > longest.length) longest = {length, after.site, launches[index].site};
  }
  return longest;
}

}  // namespace

void infer_steps(const Sections& sections, Process& process) {
  constexpr uint64_t kLaunches = 256;  // what a clean exit leaves
  StepFinder finder;
  const Collective* before = nullptr;
  uint64_t calls_per_step = 0;
  for (const Collective& call : process.collectives) {
    const std::optional<StepFinder::Boundary> boundary = finder.add(call);
    if (boundary && boundary->is_new_anchor) process.steps.clear();
    if (!boundary || call.checked == 0) continue;
    if (before != nullptr && !boundary->is_new_anchor) {
      process.steps.push_back(measure(boundary->step, before, &call));
      calls_per_step = static_cast<uint64_t>(&call - before);
    }
    before = &call;
  }
  if (process.steps.empty()) return;
  const uint64_t overwritten = (process.collectives.front().seq - 1) / calls_per_step;
  for (format::Step& step : process.steps) step.number += overwritten;
  const format::Step& newest = process.steps.back();
  process.pace = {newest.number, newest.ended, finder.pattern().role, newest.length, finder.pattern().links};
  process.host_gaps = {longest_gap(sections.ring<format::Launch>(kLaunches))};
}

}  // namespace ncclguard::dossier
