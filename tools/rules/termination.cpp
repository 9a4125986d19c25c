// A job that was ended from outside: preemption, its time limit, a user. Nobody is blamed.
#include "rules/rules.h"

namespace ncclguard::diagnosis {

std::vector<Termination> find_terminations(const Job& job) {
  const auto& [together, survivors] = job.departures();
  if (together.empty() || together.front().exited()) return {};
  const Process& first = *together.front().process;
  const bool stopped = together.front().how == End::kStopped;
  if (survivors != 0 && !(stopped && together.size() * 2 > job.attempt.processes.size())) return {};
  Termination found{
      {.action = Action::kRetry, .when = job.clocks.at(first, first.last_seen()), .identity = end_key(first)},
      together,
      job.pause().is_unusual()};
  if (found.stood_still) {
    found.action = Action::kInvestigate;
    found.site = job.site(first, standing_site(first));
    found.identity += site_key(found.site);
  }
  if (!stopped && was_oom_killed(job.attempt, first)) found.action = Action::kFixConfig;
  return {found};
}

}  // namespace ncclguard::diagnosis
