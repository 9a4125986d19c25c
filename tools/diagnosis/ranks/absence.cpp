#include "diagnosis/ranks/absence.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "diagnosis/fate.h"
#include "diagnosis/ranks/pairing.h"
#include "diagnosis/sites.h"
#include "diagnosis/stuck.h"
#include "diagnosis/words.h"
#include "ncclguard/sites.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

// A stack from before the rank's newest collective shows an earlier pause.
const format::ThreadStack* main_stack(const Process& process) {
  const std::vector<format::ThreadStack>& stacks = process.history().thread_stacks;
  const auto newest = std::find_if(stacks.rbegin(), stacks.rend(),
                                   [](const auto& stack) { return (stack.flags & format::kMainThread) != 0; });
  if (newest == stacks.rend()) return nullptr;
  return newest->time >= last_call_time(process) ? &*newest : nullptr;
}

std::string nccl_version_of(const Process& process) {
  return nccl_version_phrase(process.communicators.empty() ? 0 : process.communicators.back().nccl_version);
}

// These three return how the summary says it.
std::string note_stuck_kernel(const Case& job, const Process& process, const format::Launch& kernel, Finding& finding) {
  const std::string_view recorded = process.text(kernel.name);
  finding.kernel = symbols::demangle(recorded);
  finding.evidence.push_back(
      {"kernel", fmt::format("{} on {} has not finished; launched at {}", symbols::short_name(recorded), finding.stream,
                             site_line(job, process, kernel.site))});
  return fmt::format("its kernel {} does not finish", symbols::short_name(recorded));
}

std::string note_stuck_wait(const Case& job, const Process& process, const format::Launch& wait, Finding& finding) {
  const std::string_view call = process.text(wait.name);
  const format::AwaitedValue& awaited = wait.awaited;
  const std::string value =
      awaited.address == 0 ? "" : fmt::format(" for the value {} at {:#x}", awaited.value, awaited.address);
  finding.site = site_of(job, process, wait.site);
  finding.evidence.push_back({"wait", fmt::format("{} on {}{} has not ended; called at {}", call, finding.stream, value,
                                                  site_line(job, process, wait.site))});
  finding.next = awaited.address != 0 ? "find who should have written that value; what is queued behind cannot start"
                                      : "find what that call waits for; what is queued behind cannot start";
  return fmt::format("its stream is stuck in {}", call);
}

std::string note_standing(const Case& job, const Process& process, Finding& finding) {
  const format::Thread* thread = thread_in_call(process);
  const format::ThreadStack* stack = main_stack(process);
  std::string phrase;
  if (stack != nullptr) {
    const std::string_view wait = process.text(stack->wait);
    finding.site = site_of(job, process, stack->site);
    finding.evidence.push_back(
        {"waits at", site_line(job, process, stack->site) + (wait.empty() ? "" : fmt::format(" ({})", wait))});
    if (finding.site) phrase = "its main thread is at " + site_phrase(finding.site);
  }
  if (thread != nullptr) {
    const std::string call(process.text(thread->call));
    const std::string version = call.starts_with("nccl") ? fmt::format(" (NCCL {})", nccl_version_of(process)) : "";
    const auto inside = static_cast<int64_t>(process.last_seen() - std::min(thread->entered, process.last_seen()));
    if (!finding.site) finding.site = site_of(job, process, thread->site);
    finding.evidence.push_back({"inside", fmt::format("{}{} for {}, called at {}", call, version,
                                                      duration_phrase(inside), site_line(job, process, thread->site))});
    finding.details.push_back({"inside", call});
    phrase = fmt::format("it is inside {}{}", call, version);
  }
  if (const format::Launch* work = stuck_work(process)) {
    finding.stream = stream_label(process, work->stream);
    const bool waits = work->kind == format::LaunchKind::kExternalWait;
    phrase = waits ? note_stuck_wait(job, process, *work, finding) : note_stuck_kernel(job, process, *work, finding);
  }
  if (stack == nullptr && phrase.empty()) finding.evidence.push_back({"waits at", "not observed"});
  return phrase.empty() ? "it is outside CUDA and NCCL" : phrase;
}

}  // namespace

bool has_explanation(const Findings& findings) {
  return std::any_of(findings.begin(), findings.end(), [](const Finding& finding) {
    const bool job_ran_on = finding.standing == Standing::kDamage || finding.standing == Standing::kWrongResult;
    return finding.standing < Standing::kSymptom && !job_ran_on;
  });
}

std::optional<Alarm> first_alarm(const Case& job) {
  std::optional<Alarm> first;
  for (const Process* process : job.attempt.processes) {
    const format::Nanos stuck = stuck_time(*process, job.waits());
    if (stuck == 0) continue;
    const Alarm alarm{process, job.clocks().at(*process, stuck)};
    if (!first || alarm.time < first->time) first = alarm;
  }
  return first;
}

std::vector<size_t> stuck_waits(const Case& job) {
  const Waits& waits = job.waits();
  std::vector<size_t> found;
  std::vector<bool> listed(waits.all.size());
  std::unordered_set<const Process*> followed;
  const auto follow = [&](const Process* process) {
    if (!waits.is_waiting(*process) || !followed.insert(process).second) return;
    for (const size_t index : waits.waiting.at(process)) {
      if (!listed[index]) found.push_back(index);
      listed[index] = true;
    }
  };
  for (const Process* process : job.attempt.processes) {
    if (stuck_time(*process, waits) != 0) follow(process);
  }
  for (size_t next = 0; next < found.size(); ++next) {
    for (const Party& party : waits.all[found[next]].absent) follow(party.process);
  }
  return found;
}

std::vector<int> unseen_ranks(const dossier::Attempt& attempt, const Wait& wait) {
  std::vector<int> ranks;
  for (const int place : wait.unseen) {
    if (const dossier::Member* member = wait.group->at(place)) {
      ranks.push_back(member->rank);
    } else if (wait.group->size == attempt.ranks_expected) {
      ranks.push_back(place);
    } else {
      return attempt.missing_ranks;
    }
  }
  return ranks;
}

Place place_of(const Party& party) {
  return {party.rank, party.process, party.end != nullptr ? party.end->context : 0};
}

std::string awaited_call(const Wait& wait) {
  const Party& waiter = wait.waiters.front();
  if (waiter.call == nullptr || waiter.call->operation < format::Operation::kSend) return wait.name();
  return fmt::format("the other side of {}'s {}", rank_phrase(waiter.rank), wait.name());
}

bool waits_outside_nccl(const Process& process) {
  const format::ThreadStack* stack = main_stack(process);
  return stack != nullptr && thread_in_call(process) == nullptr && is_in_torch_distributed(process, *stack);
}

bool is_in_torch_distributed(const Process& process, const format::ThreadStack& stack) {
  constexpr std::string_view kFolder = "torch/distributed/";
  for (const format::Frame& frame : process.stack(stack.site)) {
    const std::string_view file = process.text(frame.file);
    const std::string_view inside = sites::within_packages(file);
    if (inside.empty() && sites::python_owner(file) == sites::Owner::kFramework) continue;
    // The packages below it, such as checkpoint, do work of their own.
    return inside.starts_with(kFolder) && !sites::contains(inside.substr(kFolder.size()), "/");
  }
  return false;
}

void note_last_collective(const Case& job, const Process& process, Finding& finding) {
  if (process.collectives.empty()) return finding.evidence.push_back({"last call", "it had called no collective"});
  const format::Collective& call = process.collectives.back();
  const auto before = static_cast<int64_t>(process.last_seen() - call.time);
  finding.evidence.push_back(
      {"last call", fmt::format("{}, {} before its last sign of life, at {}", collective_name(call),
                                duration_phrase(before), site_line(job, process, call.site))});
}

Finding stalled_finding(const Case& job, const std::vector<Party>& stalled, const Wait* wait) {
  const Party& first = stalled.front();
  const Process& process = *first.process;
  Finding finding{.kind = Kind::kRankStalled,
                  .standing = Standing::kAbsence,
                  .when = process.wall(process.last_seen()),
                  .next = "find what it waits for there; `ncclguard dump` shows all its threads"};
  for (const Party& party : stalled) finding.where.push_back(place_of(party));
  const std::string standing = note_standing(job, process, finding);
  finding.summary = standing;
  if (wait != nullptr) {
    const char* how_far = first.end == nullptr               ? "never joined"
                          : first.reach == Reach::kNotCalled ? "has not called"
                                                             : "has not started";
    finding.summary = fmt::format("{} {} {}; {}", stalled.size() == 1 ? "it" : rank_phrase(first.rank), how_far,
                                  first.end == nullptr ? "the communicator" : awaited_call(*wait), standing);
  }
  if (stalled.size() > 1) finding.evidence.insert(finding.evidence.begin(), {"shown", rank_phrase(first.rank)});
  finding.identity = site_identity(finding.site) + finding.kernel;
  note_last_collective(job, process, finding);
  note_failed_allocation(job, place_of(first), process.last_seen(), finding);
  if (is_gone(fate(process)) || process.self.ending == format::Ending::kExiting) {
    finding.evidence.push_back({"then", "it " + fate_phrase(process)});
  }
  return finding;
}

}  // namespace ncclguard::diagnosis
