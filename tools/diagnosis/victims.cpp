#include "diagnosis/victims.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnosis/fate.h"
#include "diagnosis/waits.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

constexpr size_t kMostGroups = 3;

std::string state_of(const Waits& waits, const dossier::Process& process) {
  const Wait* wait = waits.oldest(process);
  const bool gave_up = std::any_of(process.incidents.begin(), process.incidents.end(), [&](const auto& incident) {
    return (incident.flags & format::kRecovered) == 0 && is_giving_up(process, incident);
  });
  if (fault_time(process) != 0) return "also had a device fault";
  if (wait != nullptr)
    return fmt::format("{} in {}", gave_up ? "gave up" : process.live ? "waiting" : "left waiting", wait->name());
  if (gave_up) return "gave up on a peer";
  switch (fate(process)) {
    case Fate::kRunning:
      return "still running";
    case Fate::kNotObserved:
      return "running when last recorded";
    case Fate::kVanished:
      return "killed";
    default:
      return fate_phrase(process);
  }
}

}  // namespace

void note_victims(const Case& job, Finding& finding) {
  std::set<const dossier::Process*> blamed;
  for (const Place& place : finding.where) blamed.insert(place.process);
  std::map<std::string, std::vector<int>> by_state;
  for (const dossier::Process* process : job.attempt.processes) {
    if (!blamed.contains(process)) by_state[state_of(job.waits(), *process)].push_back(job.attempt.rank_of(*process));
  }
  if (by_state.empty()) return;
  std::vector<std::pair<std::string, std::vector<int>>> groups(by_state.begin(), by_state.end());
  std::stable_sort(groups.begin(), groups.end(),
                   [](const auto& a, const auto& b) { return a.second.size() > b.second.size(); });
  std::string text;
  size_t rest = 0;
  for (size_t index = 0; index < groups.size(); ++index) {
    const auto& [state, ranks] = groups[index];
    if (index < kMostGroups) {
      text += fmt::format("{}{} {}", index == 0 ? "" : "; ", ranks_phrase(ranks), state);
    } else {
      rest += ranks.size();
    }
  }
  if (rest != 0) text += fmt::format("; {} more elsewhere", rest);
  finding.evidence.push_back({blamed.empty() ? "ranks" : "others", text});
}

}  // namespace ncclguard::diagnosis
