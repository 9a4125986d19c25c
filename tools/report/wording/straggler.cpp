// Which rank is slow, by how much, and where its time goes.
#include <cmath>

#include "ncclguard/vendor/nvml.h"
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

std::string micros_phrase(double micros) { return duration_phrase(static_cast<Nanos>(micros * 1000)); }
double rounded(double value) { return std::round(value * 1e4) / 1e4; }

std::string since_phrase(const Straggler& found) {
  switch (found.since) {
    case Straggler::Since::kTheStart:
      return "from the start";
    case Straggler::Since::kOrEarlier:
      return fmt::format("since step {} or earlier", found.first_step);
    default:
      return fmt::format("since {}step {}", found.since == Straggler::Since::kAbout ? "about " : "", found.first_step);
  }
}

void note_gap(const Job& job, const Process& process, const Straggler& found, Description& out) {
  if (found.gap.length == 0) {
    out.line("host", "its GPU is idle in many short gaps, so the host launches work more slowly");
    out.next = "look for what competes for that rank's CPU cores, and check their binding and clocks";
    return;
  }
  const std::string peers =
      found.peers->past.empty() ? fmt::format(", and a peer's for {}", micros_phrase(found.usual_gap)) : "";
  out.line("host", fmt::format("its GPU is idle for {} a step between these lines{}", micros_phrase(found.gap.length),
                               found.usual_gap != 0 ? peers : ""));
  out.line("after", site_line(job, process, found.gap.after));
  out.line("before", site_line(job, process, found.gap.before));
  if (const std::optional<SourceSite> after = job.site(process, found.gap.after)) {
    out.add({{"straggler.after.file", after->file},
             {"straggler.after.line", after->line},
             {"straggler.after.function", after->function}});
  }
  out.next = "see what that rank does between those lines, such as loading data, and why it takes longer there";
}

void note_clocks(const Straggler& found, Description& out) {
  const format::Context* gpu = gpu_of(found.where.front());
  out.next = found.action == Action::kDrain
                 ? "drain the node, and have its cooling and power checked"
                 : "check whether that rank gets more work or shares its GPU; if not, test the GPU on its own";
  if (gpu == nullptr || gpu->clock_mhz == 0) return out.line("GPU", "its clocks were not observed");
  std::vector<double> others;
  for (const Process* peer : found.peers->members) {
    const format::Context* its = gpu_of({.process = peer});
    if (its != nullptr && its != gpu && its->clock_mhz != 0) others.push_back(its->clock_mhz);
  }
  std::string reason = throttling_phrase(gpu->throttling);
  if (reason.empty() && (gpu->throttling & vendor::kClocksSetLower) != 0) reason = "its clocks were set lower";
  if (reason.empty()) reason = (gpu->throttling & vendor::kAtPowerCap) != 0 ? "at its power cap" : "not throttled";
  out.line("GPU", fmt::format("{} of {} MHz{}; {}; {} C", gpu->clock_mhz, gpu->max_clock_mhz,
                              others.empty() ? "" : fmt::format(", and its peers {} MHz", median(others)), reason,
                              gpu->temperature));
  out.add({{"straggler.clock_mhz", gpu->clock_mhz},
           {"straggler.max_clock_mhz", gpu->max_clock_mhz},
           {"straggler.throttling", gpu->throttling}});
}

}  // namespace

void describe(const Job& job, const Straggler& found, Description& out) {
  const Place& first = found.where.front();
  const bool is_stage = first.process->pace.role != 0;
  const double percent = 100 * found.lost_share;
  const std::string lost = percent < 1 ? "under 1%" : fmt::format("{}{:.0f}%", is_stage ? "up to " : "", percent);
  const std::string who = out.where.size() > 1
                              ? fmt::format("{} are slow, and {}", ranks_phrase(out.where), rank_phrase(first.rank))
                              : rank_phrase(first.rank);
  out.summary = fmt::format("{} is {} a step slower on the {}, {}, which costs {} of the job's time", who,
                            micros_phrase(found.late), found.on_host ? "host" : "GPU", since_phrase(found), lost);
  out.line("own work",
           fmt::format("{} a step, against {} {}", micros_phrase(found.usual + found.late), micros_phrase(found.usual),
                       found.peers->past.empty() ? "on the ranks that do the same work" : "in its earlier steps"));
  out.add({{"straggler.on", found.on_host ? "host" : "gpu"},
           {"straggler.since_step", found.since == Straggler::Since::kTheStart ? 1 : found.first_step},
           {"straggler.late_seconds", rounded(found.late / 1e6)},
           {"straggler.lost_share", rounded(found.lost_share)}});
  found.on_host ? note_gap(job, *first.process, found, out) : note_clocks(found, out);
}

}  // namespace ncclguard::report
