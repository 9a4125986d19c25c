// How long a job had been idle, and where its ranks stood.
#include "report/wording/wording.h"

namespace ncclguard::report {

std::string long_wait_phrase(const Job& job) {
  if (!job.attempt.live || job.pause().is_rest) return {};
  const std::vector<Activity> all = find_activities(job, job.attempt.last_seen);
  const Condition condition = condition_of(job, all);
  return condition != Condition::kRunning && condition < Condition::kEnded ? standstill_phrase(all) : "";
}

void note_pause(const Job& job, Description& out) {
  constexpr size_t kMostExamined = 8;
  constexpr size_t kMostPlaces = 3;
  const std::vector<const Process*>& all = job.attempt.processes;
  const Nanos idle = job.pause().idle;
  out.line("idle", fmt::format("a GPU last finished work {} {}", duration_phrase(idle),
                               job.attempt.live ? "ago" : "before the job was ended"));
  out.add({{"idle_seconds", idle / kSecond}});
  if (out.kind != Kind::kNone && out.kind != Kind::kTerminated && out.kind != Kind::kUnknown) return;

  struct Stand {
    std::string phrase;
    const Process* process;
    std::vector<int> ranks;
  };
  std::vector<Stand> stands;
  for (const Process* process : std::span(all).first(std::min(all.size(), kMostExamined))) {
    if (end_of(*process) == End::kFinished) continue;
    std::string phrase = site_line(job, *process, standing_site(*process));
    if (const Wait* wait = job.waits().oldest(*process); wait != nullptr && !wait->absent.empty() && idle >= kSecond) {
      phrase += fmt::format("; waiting in {} for {}", wait_name(*wait), ranks_phrase(wait->absent));
    } else if (waits_on_host(job, *process)) {
      phrase += "; waiting for other ranks on the host";
    }
    auto alike = ranges::find(stands, phrase, &Stand::phrase);
    if (alike == stands.end()) alike = stands.insert(alike, {phrase, process});
    alike->ranks.push_back(job.attempt.rank_of(*process));
  }
  for (size_t index = 0; index < std::min(stands.size(), kMostPlaces); ++index) {
    const Stand& stand = stands[index];
    out.line(index != 0         ? ""
             : job.attempt.live ? "stands at"
                                : "stood at",
             (all.size() == 1 ? "" : ranks_phrase(stand.ranks) + ": ") + stand.phrase);
    if (idle >= kLongPause) out.line("inside", inside_line(job, *stand.process, standing_site(*stand.process)));
  }
  if (stands.size() > kMostPlaces || all.size() > kMostExamined) out.line("", "`ncclguard dump` shows the other ranks");
  const auto raised = ranges::find_if(all, [](const Process* it) { return fatal_exception(*it) != nullptr; });
  if (raised != all.end() || idle >= kLongPause)
    note_last_exception(job, raised != all.end() ? **raised : *all.front(), out);
}

}  // namespace ncclguard::report
