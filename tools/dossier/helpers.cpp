// Decides, among processes that started each other, which are the job and which are its launchers and helpers.
#include <algorithm>
#include <tuple>

#include "dossier/cluster.h"

namespace ncclguard::dossier {
namespace {

bool is_worker(const Process& process) { return (process.self.flags & format::kWorker) != 0; }

std::string_view parents_name(const Process& process) {
  const std::string_view ancestors = process.text(process.self.ancestors);
  return ancestors.substr(0, ancestors.find(' '));
}

bool is_pool(const Cluster& cluster) {
  return cluster.widest == 0 && cluster.claimed.empty() && is_worker(cluster.first());
}

bool is_same_pool(const Cluster& pool, const Cluster& worker) {
  return is_pool(pool) && is_pool(worker) && pool.shares_a_parent(worker) &&
         parents_name(pool.first()) == parents_name(worker.first()) && pool.gap_to(worker) <= kLongestTeardown;
}

// The worker that fared worst, and of several the first. Where all is well, a live one, and then the busiest.
bool speaks_before(const Process* one, const Process* other) {
  if (trouble(*one) != trouble(*other)) return trouble(*one) > trouble(*other);
  if (trouble(*one) != Trouble::kNone) return one->last_seen() < other->last_seen();
  return std::pair(one->live, one->coverage.kernels) > std::pair(other->live, other->coverage.kernels);
}

template <class Measure>
auto most(const Cluster& cluster, Measure measure) {
  return measure(**std::ranges::max_element(cluster.attempt.processes, {},
                                            [&](const Process* process) { return measure(*process); }));
}

// Children are the job only where they do more of its work than their parent, which is then their launcher.
auto weight(const Cluster& cluster) {
  return std::tuple(most(cluster, gpu_use), std::max(cluster.widest, 1), std::max<size_t>(cluster.claimed.size(), 1));
}

// A helper may outlast its failure, as one that catches a CUDA error does.
format::Nanos end_of_failure(const Process& helper) {
  const format::Nanos end = helper.last_seen();
  const auto open = std::ranges::find_if(
      helper.incidents, [](const format::Incident& incident) { return (incident.flags & format::kRecovered) == 0; });
  return open == helper.incidents.end() ? end : std::min<format::Nanos>(end, open->time + kLongestTeardown);
}

bool worked_after(const Process& process, format::Nanos time) {
  return std::ranges::any_of(process.streams, [&](const format::Stream& stream) { return stream.moved > time; });
}

bool got_past(const Process& process, format::Nanos failure) {
  return (process.self.ending == format::Ending::kExited && trouble(process) == Trouble::kNone) ||
         std::ranges::count(process.communicators, format::CommunicatorState::kJoining, &format::Communicator::state) !=
             0 ||
         worked_after(process, failure);
}

// Whether another rank failed first, with no wait that would make it a victim.
bool outlived_a_peer(const Process& member, const Cluster& job) {
  return std::ranges::any_of(job.attempt.processes, [&](const Process* peer) {
    const bool failed =
        trouble(*peer) > Trouble::kEndedFromOutside || (trouble(*peer) != Trouble::kNone && peer->self.ended == 0);
    return failed && !peer->live && !is_in_collective(*peer) &&
           peer->wall(peer->last_seen()) < member.wall(member.last_seen());
  });
}

// Whether a helper's failure ended or hangs `member`, its ancestor: that has no failure of its own, and neither ended
// well nor gave the GPU more work. A mere tool, which is no worker and used no GPU, needs an exit that followed it.
bool brought_down(const Process& helper, const Process& member, const Family& family) {
  const bool gave_up = trouble(member) == Trouble::kErrorStatus;
  const bool killed = trouble(helper) == Trouble::kEndedFromOutside && helper.self.ending == format::Ending::kNone;
  const bool raised = trouble(helper) == Trouble::kErrorStatus && !helper.exceptions.empty();
  if (trouble(helper) != Trouble::kIncident && !raised && !(killed && (member.live || gave_up))) return false;
  const format::Nanos failure = end_of_failure(helper);
  if (trouble(member) == Trouble::kIncident || (!member.live && member.last_seen() < helper.self.started)) return false;
  for (const Process* above = &helper; above != &member;) {
    above = family.parent(*above);
    if (got_past(*above, failure)) return false;
  }
  return is_worker(helper) || gpu_use(helper) != GpuUse::kNone ||
         (gave_up && member.last_seen() < failure + kLongestTeardown);
}

class Families {
 public:
  Families(Clusters& clusters, const Family& family) : family_(family) {
    for (Cluster& cluster : clusters) settle(cluster);
  }

  // Makes the cluster a helper of the one that started it, unless it outweighs that. One that failed stays a helper
  // if the other worked on.
  void place(Cluster& cluster) {
    std::set<Cluster*> hosts;
    for (const Process* process : cluster.attempt.processes) {
      if (const Process* parent = family_.parent(*process)) hosts.insert(homes_.at(parent));
    }
    hosts.erase(&cluster);
    const auto own_weight = weight(cluster);
    const bool failed = most(cluster, trouble) >= Trouble::kErrorStatus;
    const auto job = std::ranges::find_if(hosts, [&](const Cluster* host) {
      return weight(*host) >= own_weight ||
             (failed && worked_after(host->first(), most(cluster, std::mem_fn(&Process::last_seen))));
    });
    if (job != hosts.end()) return move(cluster, **job);
    for (Cluster* host : hosts) {
      if (host->launcher == nullptr) host->launcher = &host->first();
      cluster.launcher = host->launcher;
      launched_[host].push_back(&cluster.first());
    }
  }

  // A launcher stands by, unless it fared worse than all that it started. Then it is an attempt ahead of them.
  void place_launcher(Cluster& launcher) {
    Cluster* worst = nullptr;
    for (const Process* process : launched_[&launcher]) {
      Cluster* attempt = homes_.at(process);
      if (attempt == &launcher) continue;
      if (worst == nullptr || most(*attempt, trouble) >= most(*worst, trouble)) worst = attempt;
      launcher.attempt.started = std::min(launcher.attempt.started, attempt->attempt.started - 1);
    }
    if (worst == nullptr || launcher.attempt.processes.empty()) return;
    if (launcher.first().self.signaled != 0 && most(*worst, trouble) == Trouble::kNone) return;  // perhaps preempted
    // A launcher's error status only passes on that its workers were cut down.
    const Trouble own = most(launcher, trouble);
    const Trouble theirs = most(*worst, trouble);
    if (own <= theirs || (own == Trouble::kErrorStatus && theirs != Trouble::kNone)) move(launcher, *worst);
  }

  void find_failed_helpers(Cluster& job) const {
    if (job.attempt.bystanders.empty()) return;
    const std::set<const Process*> members(job.attempt.processes.begin(), job.attempt.processes.end());
    std::erase_if(job.attempt.bystanders, [&](const Process* helper) {
      const Process* member = helper;
      while (member != nullptr && !members.contains(member)) member = family_.parent(*member);
      if (member == nullptr || !brought_down(*helper, *member, family_) || is_in_collective(*member) ||
          outlived_a_peer(*member, job))
        return false;
      job.failed_helpers.push_back(helper);
      return true;
    });
  }

 private:
  void settle(const Cluster& cluster, Cluster* home) {
    for (const Process* process : cluster.attempt.processes) homes_[process] = home;
    for (const Process* process : cluster.attempt.bystanders) homes_[process] = home;
  }
  void settle(Cluster& cluster) { settle(cluster, &cluster); }

  void move(Cluster& from, Cluster& to) {
    settle(from, &to);
    to.adopt(from);
    from.attempt.processes.clear();
  }

  const Family& family_;
  std::unordered_map<const Process*, Cluster*> homes_;
  std::map<Cluster*, std::vector<const Process*>> launched_;
};

int generation(const Process& process, const Family& family) {
  int count = 0;
  for (const Process* above = &process; (above = family.parent(*above)) != nullptr;) ++count;
  return count;
}

}  // namespace

// A pool's workers have no ranks and do not wait for each other, so one is judged for all.
void join_pools(Clusters& clusters) {
  std::ranges::stable_sort(clusters, {}, [](const Cluster& each) { return each.attempt.started; });
  gather(clusters, is_same_pool, &Cluster::merge);
  for (Cluster& pool : clusters) {
    if (!is_pool(pool)) continue;
    std::vector<const Process*>& workers = pool.attempt.processes;
    std::ranges::stable_sort(workers, speaks_before);
    pool.attempt.bystanders.assign(workers.begin() + 1, workers.end());
    workers.resize(1);
  }
}

void join_families(Clusters& clusters, const Family& family) {
  std::ranges::stable_sort(clusters, {}, [&](const Cluster& each) { return generation(each.first(), family); });
  Families families(clusters, family);
  for (Cluster& cluster : clusters) families.place(cluster);
  for (auto cluster = clusters.rbegin(); cluster != clusters.rend(); ++cluster) families.place_launcher(*cluster);
  std::erase_if(clusters, [](const Cluster& each) { return each.attempt.processes.empty(); });
  for (Cluster& cluster : clusters) families.find_failed_helpers(cluster);
}

}  // namespace ncclguard::dossier
