// A kernel that waits for peers outside NCCL times out and traps on the victims. The cause is the rank that was late.
#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "diagnosis/fate.h"
#include "diagnosis/fault/errors.h"
#include "diagnosis/ranks/absence.h"
#include "diagnosis/ranks/pairing.h"
#include "diagnosis/sites.h"
#include "diagnosis/stuck.h"
#include "diagnosis/words.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;
using format::Launch;

// A fault is noticed well within this, so a kernel that was unfinished for longer ran that long.
constexpr format::Nanos kLongRun = 2 * dossier::kSecond;

// The kernel that a victim was left in.
struct Spin {
  const Process* process;
  const Launch* launch;
  format::Nanos until;
  std::string_view name() const { return process->text(launch->name); }
};

std::optional<Spin> trapped_kernel(const Finding& fault) {
  if (fault.kind != Kind::kDeviceFault || fault.standing != Standing::kFailure || fault.where.empty())
    return std::nullopt;
  const bool may_time_out =
      fault.code == fault::kLaunchFailed || (fault.code == fault::kAssertFailed && waits_for_peers(fault.kernel));
  const Process& process = *fault.where.front().process;
  for (size_t index = 0; may_time_out && index < process.history().launches.size(); ++index) {
    const Launch& launch = process.history().launches[index];
    if (launch.kind != format::LaunchKind::kKernel || process.finished(launch.stream, launch.ordinal)) continue;
    if (symbols::demangle(process.text(launch.name)) == fault.kernel)
      return Spin{&process, &launch, fault_time(process)};
  }
  return std::nullopt;
}

size_t launches_of(const Process& process, std::string_view name, format::Nanos from, dossier::WallTime until) {
  const std::vector<Launch>& launches = process.history().launches;
  return static_cast<size_t>(std::count_if(launches.begin(), launches.end(), [&](const Launch& launch) {
    return launch.time >= from && process.wall(launch.time) <= until && process.text(launch.name) == name;
  }));
}

// The times, on each one's clock, of the last collective that both called before the kernel: counts start there.
std::optional<std::pair<format::Nanos, format::Nanos>> common_start(const Case& job, const Spin& spin,
                                                                    const Process& peer) {
  const std::vector<format::Collective>& calls = spin.process->collectives;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    const format::Communicator* end = spin.process->communicator(call->communicator);
    const dossier::Group* group = end != nullptr ? job.attempt.group_of(*end) : nullptr;
    if (call->time > spin.launch->time || group == nullptr || call->operation >= format::Operation::kSend) continue;
    const auto member = std::find_if(group->members.begin(), group->members.end(),
                                     [&](const auto& each) { return each.process == &peer; });
    if (member == group->members.end()) continue;
    const format::Collective* same = numbered(*member, call->number);
    if (same != nullptr) return std::pair(call->time, same->time);
    break;
  }
  const auto unwrapped = [](const Process& each) {
    return each.history().launches.empty() || each.history().launches.front().seq == 1;
  };
  if (unwrapped(*spin.process) && unwrapped(peer)) return std::pair<format::Nanos, format::Nanos>(0, 0);
  return std::nullopt;
}

// Whether the peer runs this kernel too, and had not launched its match for the victim's when that gave up.
bool was_late(const Case& job, const Spin& spin, const Process& peer) {
  if (peer.origin != dossier::Origin::kJournal || !peer.current) return false;
  const auto start = common_start(job, spin, peer);
  const dossier::WallTime skew = job.clocks().align(*spin.process, 0) - job.clocks().align(peer, 0);
  const dossier::WallTime gave_up = spin.process->wall(spin.until) + skew + job.clocks().doubt(*spin.process, peer);
  if (!start || (launches_of(peer, spin.name(), 0, gave_up) == 0 && !waits_for_peers(spin.name()))) return false;
  return launches_of(peer, spin.name(), start->second, gave_up) <
         launches_of(*spin.process, spin.name(), start->first, spin.process->wall(spin.launch->time));
}

std::vector<Party> late_peers(const Case& job, const Spin& spin) {
  std::vector<const Process*> peers = job.attempt.processes;
  std::erase(peers, spin.process);
  // Those that were not left in a kernel themselves are the likeliest.
  std::stable_partition(peers.begin(), peers.end(),
                        [](const Process* peer) { return fault_time(*peer) == 0 && stuck_work(*peer) == nullptr; });
  peers.resize(std::min(peers.size(), kMaxSuspects));
  std::vector<Party> late;
  for (const Process* peer : peers) {
    if (was_late(job, spin, *peer)) late.push_back({peer, job.attempt.rank_of(*peer)});
  }
  return late;
}

Finding describe(const Case& job, const Spin& spin, const std::vector<Party>& late, bool sure) {
  const std::string kernel = symbols::short_name(spin.name());
  const std::string victim = rank_phrase(job.attempt.rank_of(*spin.process));
  const Evidence waited{"waited", fmt::format("{} in {}, launched at {}", victim, kernel,
                                              site_line(job, *spin.process, spin.launch->site))};
  // One that waits in NCCL is a victim too, of a rank that the other rules will find.
  std::vector<Party> idle = late;
  std::erase_if(idle, [&](const Party& party) { return job.waits().is_waiting(*party.process); });
  if (sure && !idle.empty()) {
    Finding finding = stalled_finding(job, idle, nullptr);
    finding.summary =
        fmt::format("it had not launched {}, in which its peers waited for it; {}", kernel, finding.summary);
    finding.evidence.insert(finding.evidence.begin(), waited);
    return finding;
  }
  Finding finding{
      .kind = Kind::kUnknown,
      .confidence = Confidence::kUnknown,
      .standing = Standing::kSymptom,
      .summary = fmt::format("{} trapped on {}, as a kernel does that gives up waiting for a peer", kernel, victim),
      .kernel = symbols::demangle(spin.name()),
      .identity = kernel,
      .evidence = {waited},
      .next = "if this kernel waits for other ranks, look at the one that was late; if not, the trap is its own"};
  for (const Party& party : late) {
    finding.candidates.push_back(
        {.rank = party.rank, .title = rank_phrase(party.rank), .reason = "it had not launched that kernel"});
  }
  return finding;
}

std::optional<Finding> explain_trap(const Case& job, const Finding& fault) {
  const std::optional<Spin> spin = trapped_kernel(fault);
  if (!spin) return std::nullopt;
  const format::Stream* stream = spin->process->stream(spin->launch->stream);
  const bool ran_long = stream != nullptr && stream->polled > std::max(stream->moved, spin->launch->time) + kLongRun;
  const bool known = waits_for_peers(spin->name());
  const bool several = fault.where.size() > 1;
  if (!known && !ran_long && !several) return std::nullopt;
  const std::vector<Party> late = late_peers(job, *spin);
  const bool all_seen = job.attempt.missing_ranks.empty() && job.attempt.processes.size() <= kMaxSuspects;
  if (late.empty() && !(known && (several || !all_seen)) && !(ran_long && !all_seen)) return std::nullopt;
  return describe(job, *spin, late, known || (ran_long && several));
}

}  // namespace

void find_late_peers(const Case& job, Findings& findings) {
  if (job.attempt.ranks_expected < 2) return;
  for (const Finding& fault : findings) {
    std::optional<Finding> explained = explain_trap(job, fault);
    if (!explained) continue;
    const std::string kernel = fault.kernel;
    for (Finding& each : findings) {
      if (each.kind == Kind::kDeviceFault && each.kernel == kernel && each.code == fault.code)
        each.standing = Standing::kSymptom;
    }
    // A late rank that had died, crashed or faulted is better told of by the rule for that.
    const bool had_ended = std::any_of(explained->where.begin(), explained->where.end(), [&](const Place& place) {
      const Process& late = *place.process;
      return is_gone(fate(late)) && job.clocks().at(late, late.last_seen()) + dossier::kSecond <
                                        job.clocks().align(*fault.where.front().process, fault.when);
    });
    if (!had_ended) findings.push_back(std::move(*explained));
    return;
  }
  if (has_explanation(findings)) return;
  // Without a time-out of its own, such a kernel just hangs.
  for (const Process* process : job.attempt.processes) {
    const format::Launch* kernel = stuck_work(*process);
    const format::Nanos stuck = stuck_time(*process, job.waits());
    if (kernel == nullptr || stuck == 0 || !waits_for_peers(process->text(kernel->name))) continue;
    const Spin spin{process, kernel, stuck};
    Finding finding = describe(job, spin, late_peers(job, spin), true);
    const bool still_there = std::none_of(finding.where.begin(), finding.where.end(), [&](const Place& place) {
      return job.clocks().at(*place.process, place.process->last_seen()) + dossier::kSecond <
             job.clocks().at(*process, stuck);
    });
    if (finding.kind == Kind::kRankStalled && still_there) findings.push_back(std::move(finding));
    return;
  }
}

}  // namespace ncclguard::diagnosis
