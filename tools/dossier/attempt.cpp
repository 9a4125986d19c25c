#include "dossier/attempt.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "dossier/groups.h"

namespace ncclguard::dossier {
namespace {

// Ranks that share no communicator still belong together if they ran this near: hosts' clocks differ, and one rank
// may die before the others have reached their GPUs.
constexpr WallTime kLongestGap = 600 * kSecond;
// torchrun and mp.spawn give the peers of a failed worker 30 s to end.
constexpr WallTime kLongestTeardown = 40 * kSecond;
constexpr int kMostRestarts = 1 << 30;

using HostAndPid = std::pair<std::string_view, uint32_t>;

std::string_view job_of(const Process& process) { return process.text(process.self.job); }

// An attempt in the making.
struct Cluster {
  Attempt attempt{.started = std::numeric_limits<WallTime>::max()};
  std::set<int> claimed;  // the launcher's ranks
  std::set<HostAndPid> pids;
  std::set<HostAndPid> parents;
  std::map<HostAndPid, int> restarts;  // by parent: one launcher gives all its workers the same count
  int world_size = -1;
  int widest = 0;  // the largest communicator

  void add(const Process& process) {
    attempt.processes.push_back(&process);
    attempt.started = std::min(attempt.started, process.wall(process.self.started));
    attempt.last_seen = std::max(attempt.last_seen, process.wall(process.last_seen()));
    attempt.live |= process.live;
    attempt.simulated |= process.simulated();
    if (attempt.job.empty()) attempt.job = job_of(process);
    if (process.self.rank >= 0) claimed.insert(process.self.rank);
    pids.emplace(process.node(), process.self.pid);
    parents.emplace(process.node(), process.self.parent_pid);
    restarts[{process.node(), process.self.parent_pid}] = process.self.restart_count;
    world_size = std::max(world_size, process.self.world_size);
    for (const format::Communicator& end : process.communicators) widest = std::max(widest, end.size);
  }

  void absorb(Cluster& other) {
    for (const Process* process : other.attempt.processes) add(*process);
    std::move(other.attempt.groups.begin(), other.attempt.groups.end(), std::back_inserter(attempt.groups));
  }

  WallTime gap_to(const Cluster& other) const {
    return std::max(attempt.started, other.attempt.started) - std::min(attempt.last_seen, other.attempt.last_seen);
  }
};

std::vector<Cluster> join_by_communicator(const std::vector<Process>& processes) {
  std::vector<size_t> leader(processes.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto root = [&](const Process* process) {
    auto index = static_cast<size_t>(process - processes.data());
    while (leader[index] != index) index = leader[index] = leader[leader[index]];
    return index;
  };
  std::vector<Group> groups = match_groups(processes);
  for (const Group& group : groups) {
    for (const Member& member : group.members) leader[root(member.process)] = root(group.members.front().process);
  }
  std::map<size_t, Cluster> by_root;
  for (const Process& process : processes) by_root[root(&process)].add(process);
  for (Group& group : groups) by_root[root(group.members.front().process)].attempt.groups.push_back(std::move(group));
  std::vector<Cluster> clusters;
  clusters.reserve(by_root.size());
  for (auto& [index, cluster] : by_root) clusters.push_back(std::move(cluster));
  return clusters;
}

// Whether the launcher's ids say that `part` holds ranks that `whole` lacks.
bool completes(const Cluster& whole, const Cluster& part) {
  if (whole.claimed.empty() || part.claimed.empty() || whole.attempt.job != part.attempt.job) return false;
  if (whole.world_size != part.world_size || whole.gap_to(part) > kLongestGap) return false;
  if (whole.world_size > 0 && std::min(whole.widest, part.widest) >= whole.world_size) return false;  // two worlds
  for (const auto& [parent, count] : part.restarts) {
    const auto same_launcher = whole.restarts.find(parent);
    if (same_launcher != whole.restarts.end() && same_launcher->second != count) return false;
  }
  return std::none_of(part.claimed.begin(), part.claimed.end(), [&](int rank) { return whole.claimed.contains(rank); });
}

bool untroubled(const Process& process) {
  return process.incidents.empty() && (process.self.ending == format::Ending::kNone || process.self.status == 0);
}

// Whether `lone`, a process that joined nothing and fills no rank, merely ran beside `job`.
bool stands_by(const Cluster& job, const Cluster& lone) {
  const Process& process = *lone.attempt.processes.front();
  if (job.widest == 0 || lone.attempt.processes.size() > 1 || !process.communicators.empty()) return false;
  const bool same_job = !job.attempt.job.empty() && job.attempt.job == lone.attempt.job;
  const HostAndPid self{process.node(), process.self.pid};
  if ((process.self.flags & format::kReplaced) != 0 && job.pids.contains(self)) return true;
  if (job.gap_to(lone) > 0 && !(job.attempt.live && process.live)) {
    return same_job && untroubled(process) && process.coverage.kernels == 0 && process.self.rank < 0;
  }
  const HostAndPid parent{process.node(), process.self.parent_pid};
  if (job.parents.contains(self) || job.pids.contains(parent)) return true;
  return process.self.rank < 0 && (same_job || (job.parents.contains(parent) && untroubled(process)));
}

// Workers of mp.spawn and Ray may have no rank but their place in a communicator, and this one reached none.
bool is_unplaced(const Cluster& lone) {
  return lone.attempt.processes.size() == 1 && lone.claimed.empty() &&
         lone.attempt.processes.front()->communicators.empty();
}

bool failed_by_itself(const Process& process) {
  return !process.incidents.empty() || (process.self.ending == format::Ending::kExited && process.self.status != 0);
}

bool was_cut_down(const Cluster& lone) {
  const Process& process = *lone.attempt.processes.front();
  const bool killed = process.self.ending == format::Ending::kNone && !process.live;
  return is_unplaced(lone) && process.incidents.empty() && (killed || process.self.ending == format::Ending::kSignaled);
}

bool share_a_parent(const Cluster& one, const Cluster& other) {
  return std::any_of(other.parents.begin(), other.parents.end(),
                     [&](const HostAndPid& parent) { return one.parents.contains(parent); });
}

bool may_be_peers(const Cluster& job, const Cluster& lone) {
  if (job.attempt.job != lone.attempt.job || job.gap_to(lone) > kLongestTeardown) return false;
  return share_a_parent(job, lone) || (!job.attempt.job.empty() && job.claimed.empty());
}

// Whether `lone` failed on its way to a communicator in which `job` waits for it.
bool is_awaited(const Cluster& job, const Cluster& lone) {
  if (!is_unplaced(lone) || !failed_by_itself(*lone.attempt.processes.front()) || !may_be_peers(job, lone))
    return false;
  return std::any_of(job.attempt.groups.begin(), job.attempt.groups.end(), [](const Group& group) {
    return !group.whole() && group.members.front().end->state == format::CommunicatorState::kJoining;
  });
}

// Whether the launcher ended `lone` over a peer's failure, before either had joined anything.
bool fell_with(const Cluster& job, const Cluster& lone) {
  if (!was_cut_down(lone) || !may_be_peers(job, lone)) return false;
  return std::any_of(job.attempt.processes.begin(), job.attempt.processes.end(), [&](const Process* peer) {
    const WallTime failure = peer->wall(peer->last_seen());
    return peer->self.rank < 0 && peer->communicators.empty() && failed_by_itself(*peer) &&
           lone.attempt.started < failure && std::abs(lone.attempt.last_seen - failure) < kLongestTeardown;
  });
}

bool completes_siblings(const Cluster& whole, const Cluster& part) {
  return share_a_parent(whole, part) && completes(whole, part);
}

bool belongs_to(const Cluster& job, const Cluster& part) { return completes(job, part) || is_awaited(job, part); }

bool is_beside(const Cluster& job, const Cluster& lone) { return stands_by(job, lone) || fell_with(job, lone); }

// The clusters formed so far. A part can only fit one that shares its job's label, a process or a parent, and a folder
// may hold thousands that do. So they are indexed by those and by their start, and only the nearest are tried.
class Clusters {
 public:
  // The cluster that fits and started nearest in time, or null.
  Cluster* nearest(const Cluster& part, bool (*fits)(const Cluster&, const Cluster&)) {
    constexpr int kMostTried = 32;  // for each key, in each direction
    const auto distance = [&](size_t index) {
      return std::pair(std::abs(all_[index].attempt.started - part.attempt.started), index);
    };
    std::optional<size_t> best;
    const auto try_some = [&](auto from, const auto& to) {
      for (int tried = 0; from != to && tried < kMostTried; ++from, ++tried) {
        if ((!best || distance(from->second) < distance(*best)) && fits(all_[from->second], part)) best = from->second;
      }
    };
    for (const Key& key : keys_of(part)) {
      const auto found = index_.find(key);
      if (found == index_.end()) continue;
      for (const Starts& starts : found->second) {
        const auto later = starts.lower_bound({part.attempt.started, 0});
        try_some(later, starts.end());
        try_some(std::make_reverse_iterator(later), starts.rend());
      }
    }
    return best ? &all_[*best] : nullptr;
  }

  void add(Cluster part) {
    first_starts_.push_back(part.attempt.started);
    all_.push_back(std::move(part));
    list(all_.back(), all_.back());
  }

  void merge(Cluster& whole, Cluster& part) {
    whole.absorb(part);
    list(whole, part);
  }

  std::vector<Cluster> take() { return std::move(all_); }

 private:
  using Key = std::pair<std::string_view, int64_t>;  // a host and a pid, or a label and -1
  using Starts = std::set<std::pair<WallTime, size_t>>;

  static std::set<Key> keys_of(const Cluster& cluster) {
    std::set<Key> keys(cluster.pids.begin(), cluster.pids.end());
    keys.insert(cluster.parents.begin(), cluster.parents.end());
    for (const Process* process : cluster.attempt.processes) keys.emplace(job_of(*process), -1);
    return keys;
  }

  void list(const Cluster& whole, const Cluster& part) {
    const auto index = static_cast<size_t>(&whole - all_.data());
    for (const Key& key : keys_of(part)) index_[key].at(whole.widest > 0 ? 1 : 0).emplace(first_starts_[index], index);
  }

  std::vector<Cluster> all_;
  std::vector<WallTime> first_starts_;
  // Those with a communicator are apart, so that no crowd of lone processes can hide one.
  std::map<Key, std::array<Starts, 2>> index_;
};

bool is_child_of(const Cluster& job, const Cluster& lone) {
  const Process& process = *lone.attempt.processes.front();
  return job.pids.contains({process.node(), process.self.parent_pid}) && stands_by(job, lone);
}

void put_leaders_first(std::vector<Cluster>& parts) {
  std::stable_sort(parts.begin(), parts.end(), [](const Cluster& a, const Cluster& b) {
    return std::tuple(a.widest == 0, was_cut_down(a), a.attempt.started) <
           std::tuple(b.widest == 0, was_cut_down(b), b.attempt.started);
  });
}

// One launcher's workers find each other first, or those of two unnamed jobs that began together would be mixed.
std::vector<Cluster> join_siblings(std::vector<Cluster> parts) {
  put_leaders_first(parts);
  Clusters clusters;
  for (Cluster& part : parts) {
    if (Cluster* whole = clusters.nearest(part, completes_siblings)) {
      clusters.merge(*whole, part);
    } else {
      clusters.add(std::move(part));
    }
  }
  return clusters.take();
}

std::vector<Cluster> join_by_launcher(std::vector<Cluster> parts) {
  put_leaders_first(parts);
  Clusters clusters;
  for (Cluster& part : parts) {
    // A rank's child inherits its environment, and with it a rank that is not its own.
    if (Cluster* parent = clusters.nearest(part, is_child_of)) {
      parent->attempt.bystanders.push_back(part.attempt.processes.front());
    } else if (Cluster* whole = clusters.nearest(part, belongs_to)) {
      clusters.merge(*whole, part);
    } else if (Cluster* beside = clusters.nearest(part, is_beside)) {
      beside->attempt.bystanders.push_back(part.attempt.processes.front());
    } else {
      clusters.add(std::move(part));
    }
  }
  return clusters.take();
}

std::string make_up_name(const Attempt& attempt) {
  std::string time = rfc3339(attempt.started);
  std::erase_if(time, [](char each) { return each == '-' || each == ':'; });
  return "local-" + time + "-" + std::to_string(attempt.processes.front()->self.pid);
}

// Attempts of a named job share its name. An unnamed one is a job of its own, unless its launcher restarted it.
void number_attempts(std::vector<Cluster>& oldest_first) {
  std::map<std::string_view, const Attempt*> latest_by_name;
  std::map<HostAndPid, const Attempt*> latest_by_launcher;
  size_t jobs = 0;
  for (Cluster& cluster : oldest_first) {
    Attempt& attempt = cluster.attempt;
    const Attempt* previous = attempt.job.empty() ? nullptr : std::exchange(latest_by_name[attempt.job], &attempt);
    int most_restarts = 0;
    for (const auto& [launcher, restarts] : cluster.restarts) {
      most_restarts = std::clamp(restarts, most_restarts, kMostRestarts);
      const Attempt* before = std::exchange(latest_by_launcher[launcher], &attempt);
      if (attempt.job.empty() && restarts > 0 && before != nullptr && before->job.empty()) previous = before;
    }
    attempt.job_index = previous != nullptr ? previous->job_index : jobs++;
    // Earlier attempts may have left nothing, or not be among what was read.
    attempt.number = std::max(previous != nullptr ? previous->number : 0, most_restarts) + 1;
  }
}

}  // namespace

std::vector<Attempt> form_attempts(const std::vector<Process>& processes) {
  std::vector<Cluster> clusters = join_by_launcher(join_siblings(join_by_communicator(processes)));
  std::stable_sort(clusters.begin(), clusters.end(),
                   [](const Cluster& a, const Cluster& b) { return a.attempt.started < b.attempt.started; });
  number_attempts(clusters);
  std::vector<Attempt> attempts;
  attempts.reserve(clusters.size());
  std::map<size_t, std::string> made_up_names;
  for (Cluster& cluster : clusters) {
    Attempt& attempt = cluster.attempt;
    seat_ranks(attempt);
    if (attempt.job.empty())
      attempt.job = made_up_names.try_emplace(attempt.job_index, make_up_name(attempt)).first->second;
    attempts.push_back(std::move(cluster.attempt));
  }
  return attempts;
}

}  // namespace ncclguard::dossier
