// The status for a terminal: one screen, whatever the size of the job.
#include <fmt/format.h>

#include "analysis/stuck.h"
#include "report/printable.h"
#include "report/status/status.h"
#include "symbols/names.h"

namespace ncclguard::report {
namespace {

constexpr size_t kMostGroups = 6;
constexpr size_t kMostStragglers = 2;
constexpr size_t kLongestLine = 220;

std::string wait_phrase(const Status& status) {
  const std::string phrase = standstill_phrase({status.processes.begin(), status.processes.end()});
  const std::optional<SourceSite> site = status.awaited.empty() ? std::nullopt : status.awaited.front()->at->site;
  const bool at_one_line =
      ranges::all_of(status.awaited, [&](auto* it) { return it->is_alive() && it->at->site == site; });
  return site && at_one_line ? phrase + ", at " + brief(*site) : phrase;
}

std::string condition_phrase(const Status& status) {
  switch (status.condition) {
    case Condition::kRunning:
      return "running";
    case Condition::kHung:
      return "hung; " + wait_phrase(status);
    case Condition::kEnded:
      return "ended at " + dossier::rfc3339(status.report.attempt().last_seen);
    case Condition::kNotObserved:
      return "no recent record; it may have been killed, or these are copies";
    default:
      return wait_phrase(status);
  }
}

std::string awaited_phrase(const Job& job, const LikeRanks& group) {
  std::set<const std::vector<int>*> lists;
  std::set<int> ranks;
  for (const ProcessStatus* it : group.members) {
    if (lists.insert(it->waits_for.get()).second) ranks.insert(it->waits_for->begin(), it->waits_for->end());
  }
  if (!ranks.empty()) return " for " + ranks_phrase(std::vector(ranks.begin(), ranks.end()));
  const Wait* wait = job.waits().oldest(*group.members.front()->process);
  if (wait == nullptr) return "";
  return wait->unseen.empty() ? " with all its ranks" : " for a rank of which nothing recent is known";
}

std::string state_phrase(const Job& job, const LikeRanks& group) {
  const ProcessStatus& first = *group.members.front();
  const Process& process = *first.process;
  const std::string idle = duration_phrase(ranges::min(group.members, {}, &Activity::idle)->idle);
  const std::string call = first.call != nullptr ? collective_name(*first.call) : "";
  const std::string last = call.empty() ? "; no collective yet" : "; last called " + call;
  switch (first.state) {
    case State::kRunning:
      return "running" + last;
    case State::kWaiting:
      if (!job.waits().is_waiting(process))
        return fmt::format("waiting {} on the host{}{}", idle, awaited_phrase(job, group), last);
      return fmt::format("waiting {} in {}{}", idle, call.empty() ? "the making of a communicator" : call,
                         awaited_phrase(job, group));
    case State::kOnHost:
      return fmt::format("on the host, with its GPU idle for {}{}", idle, last);
    case State::kOnGpu:
      return fmt::format("on the GPU for {}, in {}{}", idle,
                         symbols::short_name(process.text(stuck_work(process)->name)), last);
    case State::kFrozen:
      return fmt::format("frozen for {}, as by SIGSTOP or a debugger{}", duration_phrase(first.age), last);
    case State::kSilent:
      return fmt::format("last recorded {} ago{}", duration_phrase(first.age), last);
    default:
      return end_phrase(process) + last;
  }
}

void add_groups(const Status& status, Lines& lines) {
  size_t left_out = 0;
  for (const LikeRanks& group : status.groups) {
    if (&group - status.groups.data() >= static_cast<ptrdiff_t>(kMostGroups)) {
      left_out += group.members.size();
      continue;
    }
    const ProcessStatus& first = *group.members.front();
    const bool on_one_node =
        ranges::all_of(group.members, [&](auto* it) { return it->process->node() == first.process->node(); });
    const std::string node = on_one_node && first.is_awaited ? fmt::format(" on {}", first.process->node()) : "";
    lines.push_back(
        {&group == status.groups.data() ? "now" : "",
         fmt::format("{}{}: {}", ranks_phrase(group.ranks), node, state_phrase(status.report.job(), group))});
    if (first.state == State::kEnded) continue;
    lines.push_back({"", "  at " + first.at->line});
    if (first.state != State::kRunning && first.state != State::kWaiting && !first.at->inside.empty())
      lines.push_back({"", "  inside " + first.at->inside});
  }
  if (left_out != 0) lines.push_back({"", fmt::format("and {} more in the JSON", counted(left_out, "rank"))});
}

std::string records_phrase(const Status& status) {
  std::string phrase = seen_phrase(status.report.attempt());
  if (status.condition != Condition::kEnded)
    phrase += fmt::format(", at most {} old", duration_phrase(std::max<Nanos>(status.age, kSecond / 10)));
  if (const size_t gaps = status.report.dossier.gaps.size())
    phrase += fmt::format("; {} could not be read", counted(gaps, "file"));
  return phrase + fmt::format("; read at {}", dossier::rfc3339(status.time));
}

std::string shim_phrase(const Status& status) {
  std::vector<std::string> chosen;
  chosen.reserve(status.settings.size());
  for (const auto& [variable, values] : status.settings)
    chosen.push_back(fmt::format("{}={}", variable, fmt::join(values, " or ")));
  const bool are_known = ranges::any_of(status.processes, [](const ProcessStatus& it) {
    return it.process->fact(format::fact::kOwnSettingsRead) != nullptr;
  });
  return fmt::format("{}{}; {}", or_not_observed(fmt::to_string(fmt::join(status.versions, " and "))),
                     status.report.attempt().simulated ? ", on the test simulator" : "",
                     !are_known       ? "its settings were not observed"
                     : chosen.empty() ? "default settings"
                                      : fmt::to_string(fmt::join(chosen, ", ")));
}

}  // namespace

std::string status_headline(const Status& status) {
  const Attempt& attempt = status.report.attempt();
  const std::string number = attempt.number > 1 ? fmt::format(" attempt {}", attempt.number) : "";
  return printable(fmt::format("job {}{}: {}", attempt.job, number, condition_phrase(status)), kLongestLine);
}

std::string status_text(const Status& status) {
  Lines lines{{"steps", status.pace.steps != 0 ? pace_phrase(status.pace) : "none found in its collectives"}};
  const Description& verdict = status.report.verdict;
  if (verdict.kind != Kind::kNone) lines.push_back({"verdict", headline(verdict)});
  for (const Description* it :
       std::span(status.stragglers).first(std::min(status.stragglers.size(), kMostStragglers))) {
    lines.push_back({"straggler", it->summary});
    if (it->site) lines.push_back({"", "  before " + site_phrase(it->site)});
  }
  add_groups(status, lines);
  lines.push_back({"records", records_phrase(status)});
  const Process& first = *status.processes.front().process;
  return status_headline(status) + "\n" + lay_out(lines, kLongestLine, first.text(first.self.directory)) +
         lay_out({{"ncclguard", shim_phrase(status)}}, 2 * kLongestLine, {});
}

}  // namespace ncclguard::report
