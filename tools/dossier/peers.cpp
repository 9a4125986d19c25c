// Finds the processes that ran side by side as one attempt: by their communicators, else by the launcher's ids.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "dossier/cluster.h"
#include "dossier/groups.h"

namespace ncclguard::dossier {
namespace {

// Ranks that share no communicator still belong together if they ran this near: hosts' clocks differ, and one rank
// may die before the others have reached their GPUs.
constexpr WallTime kLongestGap = 600 * kSecond;

// A helper inherits its parent's rank. Once the parent has joined its peers, no child can still be one of them.
bool is_helper(const Process& process, const Process* parent) {
  if (parent == nullptr || !process.communicators.empty()) return false;
  const bool inherited = process.self.rank >= 0 && process.self.rank == parent->self.rank &&
                         process.self.world_size == parent->self.world_size;
  return inherited || std::ranges::any_of(parent->communicators, was_formed);
}

bool has_stale_id(const Cluster& cluster) {
  return std::ranges::any_of(cluster.attempt.groups, [](const Group& group) { return group.earlier != nullptr; });
}

// A stale id and one count of restarts tie two halves together, whatever their hosts' clocks say.
bool are_halves_of_a_restart(const Cluster& one, const Cluster& other) {
  const int restarts = one.first().self.restart_count;
  return (has_stale_id(one) || has_stale_id(other)) && !one.formed && !other.formed && restarts > 0 &&
         restarts == other.first().self.restart_count;
}

// Each has a communicator for the whole world. They are still one attempt if they only failed to agree on its id.
bool are_two_worlds(const Cluster& one, const Cluster& other) {
  if (one.world_size <= 0 || std::min(one.widest, other.widest) < one.world_size) return false;
  if (one.formed || other.formed) return true;
  if (has_stale_id(one) || has_stale_id(other)) return one.gap_to(other) > kLongestTeardown;
  return !one.shares_a_parent(other) || one.gap_to(other) > 0;
}

// Whether the launcher's ids say that `part` holds ranks that `whole` lacks.
bool claims_free_ranks(const Cluster& whole, const Cluster& part) {
  if (whole.claimed.empty() || part.claimed.empty() || whole.attempt.job != part.attempt.job) return false;
  if (whole.world_size != part.world_size) return false;
  for (const auto& [parent, count] : part.restarts) {
    const auto same_launcher = whole.restarts.find(parent);
    if (same_launcher != whole.restarts.end() && same_launcher->second != count) return false;
  }
  return std::ranges::none_of(part.claimed, [&](int rank) { return whole.claimed.contains(rank); }) &&
         (are_halves_of_a_restart(whole, part) || (whole.gap_to(part) <= kLongestGap && !are_two_worlds(whole, part)));
}

// Every rank has joined a world that was formed. So `part` only inherited its rank, from one whose file is missing.
bool is_orphan_of(const Cluster& whole, const Cluster& part) {
  return whole.formed && whole.widest == whole.world_size && part.widest == 0 &&
         std::ranges::any_of(part.attempt.processes,
                             [](const Process* it) { return it->current || !it->incidents.empty(); }) &&
         claims_free_ranks(whole, part);
}

bool is_orphan_beside(const Cluster& job, const Cluster& lone) {
  return is_orphan_of(job, lone) && job.gap_to(lone) <= 0;
}

bool completes(const Cluster& whole, const Cluster& part) {
  return claims_free_ranks(whole, part) && !is_orphan_of(whole, part);
}

bool completes_siblings(const Cluster& whole, const Cluster& part) {
  return whole.shares_a_parent(part) && completes(whole, part);
}

bool completes_alike(const Cluster& whole, const Cluster& part) {
  const auto is_under_run = [](const Cluster& it) { return it.first().self.runs != 0; };
  return is_under_run(whole) == is_under_run(part) && completes(whole, part);
}

// Workers of mp.spawn and Ray may have no rank but their place in a communicator, and this one reached none.
bool is_unplaced(const Cluster& cluster) { return cluster.is_lone() && cluster.claimed.empty() && !cluster.is_helper; }

bool was_cut_down(const Cluster& cluster) {
  return is_unplaced(cluster) && trouble(cluster.first()) == Trouble::kEndedFromOutside;
}

bool shares_a_command(const Cluster& job, const Cluster& lone) { return job.runs.contains(*lone.runs.begin()); }

// Each node of a job may have its own `ncclguard run`. Two on one node started two jobs, whatever their labels.
bool may_be_peers(const Cluster& job, const Cluster& lone) {
  if (job.attempt.job != lone.attempt.job || job.gap_to(lone) > kLongestTeardown) return false;
  if (job.first().node() == lone.first().node() && !shares_a_command(job, lone)) return false;
  return job.shares_a_parent(lone) || (!job.attempt.job.empty() && job.claimed.empty());
}

// Whether `lone` failed on its way to a communicator in which `job` waits for it.
bool is_awaited(const Cluster& job, const Cluster& lone) {
  if (!is_unplaced(lone) || trouble(lone.first()) < Trouble::kErrorStatus || !may_be_peers(job, lone)) return false;
  return std::ranges::any_of(job.attempt.groups, [](const Group& group) {
    return !group.whole() && group.members.front().comm->state == format::CommunicatorState::kJoining;
  });
}

// Whether the launcher ended `lone` over a peer's failure, before either had joined anything.
bool fell_with(const Cluster& job, const Cluster& lone) {
  if (!was_cut_down(lone) || !may_be_peers(job, lone)) return false;
  return std::ranges::any_of(job.attempt.processes, [&](const Process* peer) {
    const WallTime failure = peer->wall(peer->last_seen());
    return peer->self.rank < 0 && peer->communicators.empty() && trouble(*peer) >= Trouble::kErrorStatus &&
           lone.attempt.started < failure && std::abs(lone.attempt.last_seen - failure) < kLongestTeardown;
  });
}

bool was_replaced_by(const Cluster& job, const Process& process) {
  return (process.self.flags & format::kReplaced) != 0 &&
         std::ranges::any_of(job.attempt.processes, [&](const Process* member) {
           return member->self.pid == process.self.pid && member->node() == process.node();
         });
}

// Whether `lone`, a process that joined nothing and fills no rank, merely ran beside `job`.
bool stands_by(const Cluster& job, const Cluster& lone) {
  const Process& process = lone.first();
  if (job.widest == 0 || !lone.is_lone()) return false;
  if (was_replaced_by(job, process)) return true;
  if (process.self.rank >= 0 || lone.launcher != nullptr) return false;
  const bool same_label = !job.attempt.job.empty() && job.attempt.job == lone.attempt.job;
  const bool untroubled = trouble(process) == Trouble::kNone;
  if (job.gap_to(lone) > 0 && !(job.attempt.live && process.live))
    return same_label && untroubled && process.coverage.kernels == 0;
  if (!shares_a_command(job, lone)) return false;
  return same_label || (job.shares_a_parent(lone) && trouble(process) < Trouble::kErrorStatus);
}

void put_leaders_first(Clusters& clusters) {
  std::ranges::stable_sort(clusters, {}, [](const Cluster& each) {
    return std::tuple(each.widest == 0, was_cut_down(each), each.attempt.started);
  });
}

}  // namespace

Clusters join_by_communicator(const std::vector<Process>& processes, const Family& family) {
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
  Clusters clusters;
  for (auto& [index, cluster] : by_root) {
    cluster.is_helper = is_helper(cluster.first(), family.parent(cluster.first()));
    if (cluster.is_helper) cluster.claimed.clear();
    clusters.push_back(std::move(cluster));
  }
  return clusters;
}

// One launcher's workers find each other first, or those of two unnamed jobs that began together would be mixed.
void join_by_launcher(Clusters& clusters) {
  put_leaders_first(clusters);
  gather(clusters, completes_siblings, &Cluster::merge);
  gather(clusters, is_orphan_beside, &Cluster::adopt);
  for (const auto fits : {completes_alike, completes, is_awaited}) {
    put_leaders_first(clusters);
    gather(clusters, fits, &Cluster::merge);
  }
}

void add_bystanders(Clusters& clusters) {
  put_leaders_first(clusters);
  gather(
      clusters, [](const Cluster& job, const Cluster& lone) { return stands_by(job, lone) || fell_with(job, lone); },
      &Cluster::adopt);
}

}  // namespace ncclguard::dossier
