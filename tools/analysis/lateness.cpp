#include "analysis/lateness.h"

#include <numeric>

namespace ncclguard::diagnosis {
namespace {

using format::Step;

// The shim times a process as a whole.
bool is_timed(const Attempt& attempt, const Process& process) {
  const auto seats = attempt.seats.find(&process);
  return seats != attempt.seats.end() && seats->second.size() == 1 && ranges::any_of(process.steps, is_measured);
}

std::vector<PeerSet> sort_by_work(const Attempt& attempt) {
  const std::vector<const Process*>& all = attempt.processes;
  std::vector<size_t> leader(all.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto root = [&](size_t index) {
    while (leader[index] != index) index = leader[index] = leader[leader[index]];
    return index;
  };
  std::map<std::pair<const Group*, uint32_t>, size_t> first_in;
  std::vector<size_t> timed;
  for (size_t index = 0; index < all.size(); ++index) {
    if (!is_timed(attempt, *all[index])) continue;
    timed.push_back(index);
    for (const uint32_t link : all[index]->pace.links) {
      if (const Group* group = group_of(attempt, *all[index], link))
        leader[root(index)] = root(first_in.try_emplace({group, all[index]->pace.role}, index).first->second);
    }
  }
  std::vector<PeerSet> sets;
  std::map<size_t, size_t> set_of;
  for (const size_t index : timed) {
    const auto [entry, added] = set_of.try_emplace(root(index), sets.size());
    if (added) sets.emplace_back();
    sets[entry->second].members.push_back(all[index]);
  }
  return sets;
}

class Samples {
 public:
  void add(const Step& step, double unit = 1) {
    own_.push_back(own_time(step) / unit);
    idle_.push_back(step.idle);
    spare_.push_back(step.spare);
  }
  size_t size() const { return own_.size(); }
  UsualStep medians() { return {median(std::move(own_)), median(std::move(idle_)), median(std::move(spare_))}; }

 private:
  std::vector<double> own_;
  std::vector<double> idle_;
  std::vector<double> spare_;
};

// `medians` is empty, or says by how much all stages' work differed from the usual in each step.
std::optional<UsualStep> past_of(const Process& process, const std::map<uint64_t, UsualStep>& medians = {}) {
  constexpr size_t kFewest = 6;
  constexpr size_t kMost = 16;
  Samples oldest;
  for (const Step& step : process.steps) {
    if (!is_measured(step) || step.number + kWindowSteps > process.pace.steps || oldest.size() == kMost) continue;
    const auto common = medians.find(step.number);
    oldest.add(step, common != medians.end() && common->second.own > 0 ? common->second.own : 1);
  }
  if (oldest.size() < kFewest) return std::nullopt;
  const UsualStep past = oldest.medians();
  return past.own > 0 ? std::optional(past) : std::nullopt;
}

void find_medians(PeerSet& set) {
  std::unordered_map<uint64_t, Samples> by_step;
  for (const Process* member : set.members) {
    const double unit = set.past.empty() ? 1 : set.past.at(member).own;
    for (const Step& step : member->steps) {
      if (is_measured(step)) by_step[step.number].add(step, unit);
    }
  }
  for (auto& [number, samples] : by_step) {
    if (samples.size() > set.members.size() / 2) set.medians[number] = samples.medians();
  }
}

}  // namespace

format::Pace pace_of(const Attempt& attempt) {
  format::Pace pace{};
  for (const Process* process : attempt.processes) {
    // Another stage of a pipeline may count other rounds.
    if (process->pace.steps > pace.steps && (pace.steps == 0 || process->pace.role == pace.role)) pace = process->pace;
  }
  return pace;
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  ranges::nth_element(values, middle);
  return *middle;
}

std::optional<UsualStep> PeerSet::usual(const Process& member, const Step& step) const {
  const auto found = medians.find(step.number);
  if (found == medians.end() || !is_measured(step)) return std::nullopt;
  if (past.empty()) return found->second;
  const UsualStep& own_past = past.at(&member);
  return UsualStep{found->second.own * own_past.own, own_past.idle, found->second.spare};
}

std::vector<PeerSet> find_peer_sets(const Job& job) {
  std::vector<PeerSet> sets = sort_by_work(job.attempt);
  PeerSet stages;
  for (const PeerSet& set : sets) {
    const Process& first = *set.members.front();
    const std::optional<UsualStep> past =
        set.members.size() == 1 && first.pace.role != 0 ? past_of(first) : std::nullopt;
    if (!past) continue;
    stages.members.push_back(&first);
    stages.past[&first] = *past;
  }
  // Where batches vary, a plain median is one step's time, with all of that step's jitter.
  find_medians(stages);
  for (auto& [process, past] : stages.past) past = past_of(*process, stages.medians).value_or(past);
  sets.push_back(std::move(stages));
  std::erase_if(sets, [](const PeerSet& set) { return set.members.size() < 2; });
  for (PeerSet& set : sets) find_medians(set);
  return sets;
}

}  // namespace ncclguard::diagnosis
