#include "report/status/status.h"

#include <fmt/format.h>

#include "analysis/lateness.h"
#include "analysis/pause.h"

namespace ncclguard::report {
namespace {

const PresentLine& present_line(const Job& job, const Process& process, std::map<std::string, PresentLine>& known) {
  const format::Site own = standing_site(process);
  const auto [excerpt, site] =
      process.excerpt(own == 0 && !process.collectives.empty() ? process.collectives.back().site : own);
  const format::Site flags = site & ~format::kSiteFrameMask;
  const auto [entry, added] = known.try_emplace(fmt::format("{} {}", flags, stack_key(excerpt, site - flags)));
  if (added) entry->second = {job.site(excerpt, site), site_line(job, excerpt, site), inside_line(job, excerpt, site)};
  return entry->second;
}

std::vector<LikeRanks> group(const std::vector<ProcessStatus>& processes) {
  using Key = std::tuple<bool, std::string_view, std::string, const std::vector<int>*>;
  // Ranks that wait in different communicators for a few ranks each would make as many groups.
  const bool is_few = processes.size() <= kMaxSuspects;
  std::map<Key, LikeRanks> by_key;
  for (const ProcessStatus& it : processes) {
    const bool stands = it.state != State::kRunning && it.is_alive();
    const std::string detail = stands ? it.at->line : it.state == State::kEnded ? end_phrase(*it.process) : "";
    LikeRanks& like = by_key[{it.holds_up_others(), name(it), detail, is_few ? it.waits_for.get() : nullptr}];
    like.members.push_back(&it);
    like.ranks.push_back(it.rank);
  }
  std::vector<LikeRanks> groups;
  groups.reserve(by_key.size());
  for (auto& [key, like] : by_key) groups.push_back(std::move(like));
  ranges::stable_sort(groups, {}, [](const LikeRanks& it) {
    const ProcessStatus& first = *it.members.front();
    return std::tuple(!first.holds_up_others(), first.state == State::kRunning, static_cast<unsigned>(first.rank));
  });
  return groups;
}

void add_settings(const Process& process, std::map<std::string, std::set<std::string>>& chosen) {
  for (const dossier::Fact& fact : process.facts) {
    if (fact.key.starts_with(format::fact::kOwnSetting) && fact.key != format::fact::kOwnSettingsRead)
      chosen[fact.key.substr(format::fact::kOwnSetting.size())].insert(fact.value);
  }
}

}  // namespace

Status::Status(const Report& its_report, WallTime its_time)
    : report(its_report), time(its_time), pace(pace_of(report.attempt())), stragglers(report.stragglers()) {
  const std::vector<Activity> activities = find_activities(report.job(), time);
  condition = condition_of(report.job(), activities);
  idle = is_alive() ? ~Nanos{0} : 0;
  for (const Activity& it : activities) {
    const Process& process = *it.process;
    processes.push_back({it, &present_line(report.job(), process, lines_)});
    if (it.is_alive()) idle = std::min(idle, it.idle);
    age = std::max(age, it.age);
    if (process.self.shim_version != 0) versions.emplace(process.text(process.self.shim_version));
    add_settings(process, settings);
  }
  groups = group(processes);
  for (const ProcessStatus& it : processes) {
    const bool is_held_up = condition == Condition::kWaiting || condition == Condition::kHung;
    if (is_held_up && it.holds_up_others()) awaited.push_back(&it);
  }
}

}  // namespace ncclguard::report
