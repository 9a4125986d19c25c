#include "dossier/family.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <tuple>

#include "dossier/liveness.h"

namespace ncclguard::dossier {
namespace {

using format::Ending;

constexpr int kSignalStatusBase = 128;
constexpr format::Nanos kLongestCleanUp = 5 * kSecond;  // from a parent's end to that of the workers it left behind

std::vector<std::string_view> words_of(std::string_view list) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start < list.size(); start += words.back().size() + 1)
    words.push_back(list.substr(start, list.find(' ', start) - start));
  return words;
}

bool has_word(std::string_view list, std::string_view word) { return std::ranges::count(words_of(list), word) != 0; }

// PID:START_TICKS, which names one process of a host for good.
std::string name_of(const Process& process) {
  return std::to_string(process.self.pid) + ":" + std::to_string(process.self.start_ticks);
}
std::string_view name_in(std::string_view run) { return run.substr(0, run.rfind(':')); }

class Ancestors {
 public:
  explicit Ancestors(const std::vector<Process>& processes) {
    for (const Process& process : processes) {
      const Process*& named = by_name_[{process.text(process.self.boot_id), name_of(process)}];
      if (named == nullptr || named->self.started < process.self.started) named = &process;  // an exec keeps the name
      by_pid_[{process.node(), process.self.pid, process.live ? INT64_MAX : process.wall(process.last_seen())}] =
          &process;
    }
  }

  const Process* nearest(const Process& child) const {
    std::vector<std::string_view> names = words_of(child.text(child.self.ancestors));
    if (names.empty()) return by_parent_pid(child);
    std::ranges::transform(words_of(child.text(child.self.runs)), std::back_inserter(names), name_in);
    for (const std::string_view name : names) {
      const auto found = by_name_.find({child.text(child.self.boot_id), std::string(name)});
      if (found != by_name_.end() && found->second->self.pid != child.self.pid) return found->second;
    }
    return nullptr;
  }

 private:
  // An older shim recorded only the parent's pid, and pids are reused.
  const Process* by_parent_pid(const Process& child) const {
    const auto found = by_pid_.lower_bound({child.node(), child.self.parent_pid, child.wall(child.self.started)});
    if (found == by_pid_.end()) return nullptr;
    const Process& parent = *found->second;
    const bool fits = parent.node() == child.node() && parent.self.pid == child.self.parent_pid &&
                      parent.text(parent.self.boot_id) == child.text(child.self.boot_id) &&
                      parent.self.start_ticks <= child.self.start_ticks;
    return fits ? &parent : nullptr;
  }

  std::map<std::pair<std::string_view, std::string>, const Process*> by_name_;
  std::map<std::tuple<std::string_view, uint32_t, WallTime>, const Process*> by_pid_;
};

// Kubernetes, Slurm and PR_SET_PDEATHSIG all end the processes that a job's main one leaves behind.
bool was_left_behind(const Process& worker, const Process& parent) {
  const format::Nanos end = parent.self.ended;
  return trouble(parent) != Trouble::kEndedFromOutside && end != 0 && worker.last_seen() >= end &&
         worker.last_seen() - end < kLongestCleanUp;
}

// An older shim did not record whom a process stopped.
bool looks_dismissed(const Process& worker, const Process& parent) {
  return parent.self.ancestors == 0 && parent.self.ending == Ending::kExited && trouble(parent) == Trouble::kNone &&
         worker.self.ending == Ending::kSignaled && worker.self.status == SIGTERM;
}

}  // namespace

Family::Family(const std::vector<Process>& processes) {
  const Ancestors ancestors(processes);
  for (const Process& process : processes) {
    const Process* nearest = ancestors.nearest(process);
    const Process* above = nearest;
    while (above != nullptr && above != &process) above = parent(*above);  // damaged files can make a circle
    if (nearest != nullptr && above == nullptr) parents_[&process] = nearest;
  }
}

const Process* Family::parent(const Process& process) const {
  const auto found = parents_.find(&process);
  return found != parents_.end() ? found->second : nullptr;
}

const Process* Family::dismisser(const Process& process) const {
  const bool end_unknown = !process.live && process.self.ending == Ending::kNone && trouble(process) == Trouble::kNone;
  if (process.live || (trouble(process) != Trouble::kEndedFromOutside && !end_unknown)) return nullptr;
  for (const Process* above = parent(process); above != nullptr; above = parent(*above)) {
    if (has_word(above->text(above->self.dismissed), std::to_string(process.self.pid))) return above;
    if (end_unknown) continue;
    // A copy from before the signal cannot list the process yet.
    if (!above->current && above->last_seen() <= process.last_seen() && process.self.signal_sender == above->self.pid)
      return above;
    const format::Nanos unlisted = above->self.unlisted_dismissal;
    if (process.self.started < unlisted && process.last_seen() < unlisted + kLongestCleanUp) return above;
    if (was_left_behind(process, *above) || looks_dismissed(process, *above)) return above;
  }
  return nullptr;
}

bool was_dismissed_by_running_parent(const Process& process) {
  const format::Process& self = process.self;
  return (self.flags & format::kWorker) != 0 && self.signal_sender == self.parent_pid &&
         trouble(process) == Trouble::kEndedFromOutside && is_local(process) &&
         has_word(process.text(self.ancestors),
                  std::to_string(self.parent_pid) + ":" + start_ticks_of(self.parent_pid));
}

// A launcher may drop the variable, and a daemon loses its ancestors.
bool stems_from(const Process& process, std::string_view run) {
  if (has_word(process.text(process.self.runs), run)) return true;
  return is_local(process) &&
         (name_of(process) == name_in(run) || has_word(process.text(process.self.ancestors), name_in(run)));
}

GpuUse gpu_use(const Process& process) {
  const format::Coverage& seen = process.coverage;
  if (seen.kernels != 0 || seen.transfers != 0 || seen.replays != 0 || !process.communicators.empty())
    return GpuUse::kWork;
  return process.contexts.empty() ? GpuUse::kNone : GpuUse::kContext;
}

Trouble trouble(const Process& process) {
  const format::Process& self = process.self;
  const bool went_well = process.live || (self.ending == Ending::kExited && self.status == 0);
  const auto lasts = [&](const format::Incident& incident) {
    const bool may_pass = incident.kind == format::IncidentKind::kSignal ||
                          (incident.kind == format::IncidentKind::kStall && !process.live);
    return (incident.flags & format::kRecovered) == 0 && !(may_pass && went_well);
  };
  // An exception may only pass on what a worker met, as an error status does.
  const auto is_own = [&](const format::Incident& it) {
    return lasts(it) && it.kind != format::IncidentKind::kException;
  };
  if (std::ranges::any_of(process.incidents, is_own)) return Trouble::kIncident;
  if (std::ranges::any_of(process.incidents, lasts)) return Trouble::kErrorStatus;
  if (process.live || process.dismissed) return Trouble::kNone;
  if (self.ending == Ending::kSignaled || self.asked_to_end != 0 || self.status > kSignalStatusBase ||
      (self.status != 0 && self.signal == SIGINT))
    return Trouble::kEndedFromOutside;
  if (self.status != 0) return Trouble::kErrorStatus;
  return !went_well && (process.current || process.killed) ? Trouble::kEndedFromOutside : Trouble::kNone;
}

}  // namespace ncclguard::dossier
