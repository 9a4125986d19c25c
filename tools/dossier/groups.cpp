#include "dossier/groups.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace ncclguard::dossier {
namespace {

using Members = std::vector<Member>;

WallTime created(const Member& member) { return member.process->wall(member.comm->created); }

std::map<int, Members> by_place(const Members& members) {
  std::map<int, Members> places;
  for (const Member& member : members) {
    if (member.comm->rank >= 0) places[member.comm->rank].push_back(member);
  }
  return places;
}

bool repeats_a_place(const Members& members) {
  std::set<int> places;
  return std::any_of(members.begin(), members.end(), [&](const Member& member) {
    return member.comm->rank >= 0 && !places.insert(member.comm->rank).second;
  });
}

// Where every place was taken equally often, the n-th at each belong together whatever the hosts' clocks say.
std::vector<Members> split_by_turn(const Members& oldest_first) {
  const std::map<int, Members> places = by_place(oldest_first);
  std::vector<Members> runs(places.begin()->second.size());
  for (const auto& [place, takers] : places) {
    if (takers.size() != runs.size()) return {};
    for (size_t turn = 0; turn < takers.size(); ++turn) runs[turn].push_back(takers[turn]);
  }
  return runs;
}

// Cuts at the longest pause, until no part has a place twice.
void split_by_time(Members oldest_first, std::vector<Members>& runs) {
  std::vector<Members> parts{std::move(oldest_first)};
  while (!parts.empty()) {
    Members part = std::move(parts.back());
    parts.pop_back();
    if (!repeats_a_place(part)) {
      runs.push_back(std::move(part));
      continue;
    }
    const auto pause_before = [&](size_t index) { return created(part[index]) - created(part[index - 1]); };
    size_t cut = part.size() / 2;
    for (size_t index = 1; index < part.size(); ++index) {
      if (pause_before(index) > pause_before(cut)) cut = index;
    }
    parts.emplace_back(part.begin(), part.begin() + static_cast<ptrdiff_t>(cut));
    parts.emplace_back(part.begin() + static_cast<ptrdiff_t>(cut), part.end());
  }
}

std::vector<Members> split_runs(Members members) {
  if (!repeats_a_place(members)) return {std::move(members)};
  std::stable_sort(members.begin(), members.end(),
                   [](const Member& a, const Member& b) { return created(a) < created(b); });
  std::map<std::string_view, Members> by_job;
  for (const Member& member : members) by_job[member.process->text(member.process->self.job)].push_back(member);
  std::vector<Members> runs;
  for (auto& [job, comms] : by_job) {
    const std::vector<Members> turns = repeats_a_place(comms) ? split_by_turn(comms) : std::vector<Members>();
    runs.insert(runs.end(), turns.begin(), turns.end());
    if (turns.empty()) split_by_time(std::move(comms), runs);
  }
  return runs;
}

// Takes out the members that came only after the communicator had been formed and was over. Returns them, and one of
// those that were in it. Two hosts' clocks alone do not prove the order.
std::pair<Members, const Process*> take_latecomers(Members& members) {
  const Process* earlier = nullptr;
  WallTime over = 0;
  bool was_used = false;
  std::set<int> places;
  std::map<std::string_view, WallTime> over_by_boot;
  for (const Member& member : members) {
    if (!was_formed(*member.comm)) continue;
    earlier = member.process;
    WallTime& on_its_host = over_by_boot[earlier->text(earlier->self.boot_id)];
    on_its_host =
        std::max(on_its_host, earlier->wall(member.comm->ended != 0 ? member.comm->ended : earlier->last_seen()));
    over = std::max(over, on_its_host);
    places.insert(member.comm->rank);
    was_used = was_used || std::ranges::any_of(earlier->collectives, [&](const format::Collective& call) {
                 const bool released = member.comm->ended != 0 && call.checked >= member.comm->ended;
                 return call.communicator == member.comm->serial && earlier->finished(call) && !released;
               });
  }
  Members late;
  std::erase_if(members, [&](const Member& member) {
    const format::Process& self = member.process->self;
    if (earlier == nullptr || was_formed(*member.comm)) return false;
    const auto host = over_by_boot.find(member.process->text(self.boot_id));
    const std::array signs{created(member) > over, was_used, places.contains(member.comm->rank),
                           self.restart_count > earlier->self.restart_count};
    const bool is_late =
        host != over_by_boot.end() ? created(member) > host->second : std::ranges::count(signs, true) > 1;
    if (is_late) late.push_back(member);
    return is_late;
  });
  return {late, earlier};
}

void add_groups(uint64_t id, Members comms, const Process* earlier, std::vector<Group>& groups) {
  if (comms.empty()) return;
  for (Members& members : split_runs(std::move(comms))) {
    std::ranges::stable_sort(members, {}, [](const Member& member) { return member.comm->rank; });
    int size = 0;
    for (const Member& member : members) size = std::max({size, member.comm->size, member.comm->rank + 1});
    groups.push_back({id, size, std::move(members), earlier});
  }
}

// A launcher's ranks do not hold where its tasks started further processes, or drive several GPUs each.
bool launcher_ranks_hold(const Attempt& attempt) {
  const int largest = attempt.groups.empty() ? 0 : attempt.groups.front().size;
  std::set<int> claimed;
  for (const Process* process : attempt.processes) {
    const format::Process& self = process->self;
    if (self.rank < 0 || !claimed.insert(self.rank).second) return false;
    if (self.world_size > 0 && self.world_size < largest) return false;
  }
  if (attempt.groups.empty()) return true;
  std::set<const Process*> members;
  const Members& widest = attempt.groups.front().members;
  return std::all_of(widest.begin(), widest.end(), [&](const Member& m) { return members.insert(m.process).second; });
}

void seat_by_launcher(Attempt& attempt) {
  for (const Process* process : attempt.processes) {
    attempt.seats[process].push_back({process->self.rank, 0});
    attempt.ranks_expected = std::max({attempt.ranks_expected, process->self.world_size, process->self.rank + 1});
  }
}

// One process that never joined, and one place left: it is that one's.
void seat_latecomer(Attempt& attempt, const Group& world) {
  if (std::ssize(world.members) + 1 != world.size || attempt.seats.size() + 1 != attempt.processes.size()) return;
  const auto late = std::find_if(attempt.processes.begin(), attempt.processes.end(),
                                 [](const Process* process) { return process->communicators.empty(); });
  if (late == attempt.processes.end()) return;
  int place = 0;
  while (world.at(place) != nullptr) ++place;
  attempt.seats[*late].push_back({place, 0});
}

void seat_by_communicator(Attempt& attempt) {
  if (attempt.groups.empty() || attempt.groups.front().members.empty()) {
    // Nothing was joined, or only by ways that give no id. A process that knows of no others is rank 0 of 1.
    const Process* first = attempt.processes.front();
    const auto is_peer = [&](const Process* other) {
      return other->self.parent_pid == first->self.parent_pid || other->node() != first->node();
    };
    const bool has_peers = first->communicators.empty() && std::ranges::any_of(attempt.bystanders, is_peer);
    if (attempt.processes.size() == 1 && !has_peers) attempt.seats[first].push_back({0, 0});
    return;
  }
  for (const Member& member : attempt.groups.front().members) {
    attempt.seats[member.process].push_back({member.comm->rank, member.comm->context});
    attempt.ranks_expected = std::max(attempt.ranks_expected, member.comm->rank + 1);
  }
  seat_latecomer(attempt, attempt.groups.front());
}

void list_holders(Attempt& attempt) {
  attempt.ranks_expected = std::max({attempt.ranks_expected, attempt.groups.empty() ? 0 : attempt.groups[0].size, 1});
  attempt.holders.assign(static_cast<size_t>(attempt.ranks_expected), nullptr);
  for (const auto& [process, seats] : attempt.seats) {
    for (const Attempt::Seat& seat : seats) attempt.holders[static_cast<size_t>(seat.rank)] = process;
  }
  // A pool has no ranks, so none is missing.
  const Process* first = attempt.processes.front();
  if (attempt.ranks_expected == 1 && (first->self.flags & format::kWorker) != 0) attempt.holders.front() = first;
  for (int rank = 0; rank < attempt.ranks_expected; ++rank) {
    if (attempt.holder(rank) == nullptr) attempt.missing_ranks.push_back(rank);
  }
}

// Such a group still tells which process is which rank, but its operations cannot be compared by their numbers.
void drop_miscounted(Attempt& attempt) {
  const auto miscounted = [](const Member& member) {
    return (member.comm->flags & format::kMiscountedCommunicator) != 0;
  };
  for (size_t index = attempt.groups.size(); index-- > 0;) {
    const Members& members = attempt.groups[index].members;
    if (std::none_of(members.begin(), members.end(), miscounted)) continue;
    attempt.groups.erase(attempt.groups.begin() + static_cast<ptrdiff_t>(index));
    std::erase_if(attempt.group_index, [&](const auto& entry) { return entry.second == index; });
    for (auto& [comm, place] : attempt.group_index) place -= place > index ? 1 : 0;
  }
}

}  // namespace

bool was_formed(const format::Communicator& comm) {
  using enum format::CommunicatorState;
  return comm.collectives != 0 || (comm.state != kJoining && comm.state != kFailed && comm.state != kAborted);
}

std::vector<Group> match_groups(const std::vector<Process>& processes) {
  std::map<uint64_t, Members> by_id;
  for (const Process& process : processes) {
    for (const format::Communicator& comm : process.communicators) {
      if (comm.id != 0) by_id[comm.id].push_back({&process, &comm});
    }
  }
  // The ranks that a grow adds know the new communicator under another id than the old ranks do.
  for (const Process& process : processes) {
    for (const format::Communicator& comm : process.communicators) {
      if (comm.id == 0 || comm.alias == 0 || comm.alias == comm.id || !by_id.contains(comm.alias)) continue;
      const Members added = std::move(by_id.extract(comm.alias).mapped());
      by_id[comm.id].insert(by_id[comm.id].end(), added.begin(), added.end());
    }
  }
  std::vector<Group> groups;
  for (auto& [id, comms] : by_id) {
    auto [late, earlier] = take_latecomers(comms);
    add_groups(id, std::move(comms), nullptr, groups);
    add_groups(id, std::move(late), earlier, groups);
  }
  return groups;
}

void seat_ranks(Attempt& attempt) {
  // Among the largest, the one made first: serials count up within each process, whatever its clock says.
  std::stable_sort(attempt.groups.begin(), attempt.groups.end(), [](const Group& a, const Group& b) {
    return std::pair(-a.size, a.members.front().comm->serial) < std::pair(-b.size, b.members.front().comm->serial);
  });
  for (size_t index = 0; index < attempt.groups.size(); ++index) {
    Members& members = attempt.groups[index].members;
    for (const Member& member : members) attempt.group_index[member.comm] = index;
    std::erase_if(members, [](const Member& member) { return member.comm->rank < 0; });
  }
  const bool by_launcher = launcher_ranks_hold(attempt);
  by_launcher ? seat_by_launcher(attempt) : seat_by_communicator(attempt);
  for (Group& group : attempt.groups) {
    const bool gives_ranks = !by_launcher && &group == &attempt.groups.front();
    for (Member& member : group.members) {
      member.rank = gives_ranks ? member.comm->rank : attempt.rank_of(*member.process, member.comm->context);
    }
  }
  list_holders(attempt);
  drop_miscounted(attempt);
  std::stable_sort(attempt.processes.begin(), attempt.processes.end(), [&](const Process* a, const Process* b) {
    return static_cast<unsigned>(attempt.rank_of(*a)) < static_cast<unsigned>(attempt.rank_of(*b));  // kNoRank last
  });
}

const Member* Group::at(int place) const {
  const auto found = std::lower_bound(members.begin(), members.end(), place,
                                      [](const Member& member, int wanted) { return member.comm->rank < wanted; });
  return found != members.end() && found->comm->rank == place ? &*found : nullptr;
}

int Attempt::rank_of(const Process& process, uint32_t context) const {
  const auto found = seats.find(&process);
  if (found == seats.end()) return kNoRank;
  for (const Seat& seat : found->second) {
    if (context != 0 && seat.context == context) return seat.rank;
  }
  return found->second.front().rank;
}

const Group* Attempt::group_of(const format::Communicator& comm) const {
  const auto found = group_index.find(&comm);
  return found == group_index.end() ? nullptr : &groups[found->second];
}

const Process* Attempt::holder(int rank) const {
  return rank >= 0 && static_cast<size_t>(rank) < holders.size() ? holders[static_cast<size_t>(rank)] : nullptr;
}

}  // namespace ncclguard::dossier
