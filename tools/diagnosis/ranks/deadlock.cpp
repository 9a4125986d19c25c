// Ranks that wait for each other in a circle.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnosis/ranks/absence.h"
#include "diagnosis/sites.h"
#include "diagnosis/stuck.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

constexpr size_t kMostStepsShown = 4;

// `wait` is held up by `absent`, which waits in the next step's.
struct Step {
  const Wait* wait;
  const Party* absent;
};

// A depth-first search over waits. Each process leads on to its oldest wait alone: that is what holds it.
std::vector<Step> find_circle(const Waits& waits, const std::vector<size_t>& starts) {
  std::set<const Wait*> done;
  for (const size_t start : starts) {
    std::vector<Step> path{{&waits.all[start], nullptr}};
    std::map<const Wait*, size_t> on_path{{path.front().wait, 0}};
    while (!path.empty()) {
      Step& step = path.back();
      step.absent = step.absent == nullptr ? step.wait->absent.data() : step.absent + 1;
      if (done.contains(step.wait) || step.absent == step.wait->absent.data() + step.wait->absent.size()) {
        done.insert(step.wait);
        on_path.erase(step.wait);
        path.pop_back();
        continue;
      }
      const Wait* next = waits.oldest(*step.absent->process);
      if (next == nullptr || next == step.wait) continue;
      const auto [place, added] = on_path.try_emplace(next, path.size());
      if (!added) return {path.begin() + static_cast<ptrdiff_t>(place->second), path.end()};
      path.push_back({next, nullptr});
    }
  }
  return {};
}

// Whether its wait keeps it from what it is awaited for. If not, it has only posted work ahead and is busy elsewhere.
bool is_held(const Party& absent) {
  return absent.reach != Reach::kNotCalled || thread_in_call(*absent.process) != nullptr;
}

// For each step, the ranks that hold it up by waiting in the next.
std::vector<std::vector<Party>> sides_of(const Waits& waits, const std::vector<Step>& circle) {
  std::vector<std::vector<Party>> sides(circle.size());
  for (size_t index = 0; index < circle.size(); ++index) {
    for (const Party& party : circle[index].wait->absent) {
      if (waits.oldest(*party.process) == circle[(index + 1) % circle.size()].wait) sides[index].push_back(party);
    }
  }
  return sides;
}

std::vector<int> ranks_of(const std::vector<Party>& parties) {
  std::vector<int> ranks;
  ranks.reserve(parties.size());
  for (const Party& party : parties) ranks.push_back(party.rank);
  return ranks;
}

Finding describe(const Case& job, const std::vector<Step>& circle) {
  const std::vector<std::vector<Party>> sides = sides_of(job.waits(), circle);
  const bool all_held =
      std::all_of(circle.begin(), circle.end(), [](const Step& step) { return is_held(*step.absent); });
  Finding finding{
      .kind = Kind::kDeadlock,
      .confidence = all_held && job.attempt.missing_ranks.empty() ? Confidence::kProved : Confidence::kLikely,
      .standing = Standing::kAbsence,
      .action = Action::kFixCode,
      .summary = fmt::format("{} wait for each other in a circle", counted(circle.size(), "operation")),
      .next = "make all ranks use these in one order, or put them in one group call"};
  // Of two orders, the one that fewer ranks took is the odd one.
  const size_t first = sides.size() == 2 && sides[1].size() < sides[0].size() ? 1 : 0;
  const size_t missing = job.attempt.missing_ranks.size();
  const bool has_odd_side = sides.size() == 2 && sides[first].size() + missing < sides[1 - first].size();
  std::set<std::string> sites;
  for (size_t turn = 0; turn < sides.size(); ++turn) {
    const size_t index = (first + turn) % sides.size();
    const size_t next = (index + 1) % sides.size();
    for (const Party& party : sides[index]) {
      if (has_odd_side ? turn == 0 : missing == 0) finding.where.push_back(place_of(party));
    }
    if (turn >= kMostStepsShown) continue;
    const Wait& wait = *circle[next].wait;
    const Party& waiter = wait.party(*sides[index].front().process);
    const format::Site site = waiter.call != nullptr ? waiter.call->site : waiter.end->site;
    if (turn == 0) {
      finding.site = site_of(job, *waiter.process, site);
      finding.when = waiter.process->wall(waiter.since());
    }
    sites.insert(site_identity(site_of(job, *waiter.process, site)));
    finding.evidence.push_back(
        {turn == 0 ? "cycle" : "",
         fmt::format("{} in {} of communicator {:08x} for {}, at {}", ranks_phrase(ranks_of(sides[index])), wait.name(),
                     static_cast<uint32_t>(wait.group->id), ranks_phrase(ranks_of(sides[next])),
                     site_line(job, *waiter.process, site))});
  }
  if (sides.size() > kMostStepsShown)
    finding.evidence.push_back({"", fmt::format("and {} more", sides.size() - kMostStepsShown)});
  std::vector<int64_t> order;
  order.reserve(circle.size());
  for (const Step& step : circle) order.push_back(step.absent->rank);
  finding.details.push_back({"cycle", order});
  finding.identity = fmt::format("{}", fmt::join(sites, " "));
  return finding;
}

}  // namespace

void find_deadlocks(const Case& job, Findings& findings) {
  if (has_explanation(findings)) return;
  const std::vector<Step> circle = find_circle(job.waits(), stuck_waits(job));
  if (circle.empty()) return;
  std::vector<Party> free;
  const Wait* held_up = nullptr;
  for (const Step& step : circle) {
    if (is_held(*step.absent)) continue;
    if (free.empty()) held_up = step.wait;
    free.push_back(*step.absent);
  }
  const bool is_stall = !free.empty() && free.size() < circle.size();
  findings.push_back(is_stall ? stalled_finding(job, free, held_up) : describe(job, circle));
}

}  // namespace ncclguard::diagnosis
