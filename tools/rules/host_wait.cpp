// Ranks that wait in Gloo, the store, MPI or teardown, or timed out there, are the victims of those that did not come.
#include "rules/rules.h"

namespace ncclguard::diagnosis {
namespace {

// A rank that comes late finds that those which gave up have closed their connections.
bool was_waiting_too(const Job& job, const Process& process, WallTime time_out) {
  constexpr int64_t kTogether = 2 * kSecond;
  const format::Exception* exception = fatal_exception(process);
  return exception != nullptr && echo_of(job, process, *exception) == Echo::kLostPeer &&
         job.clocks.at(process, exception->time) < time_out + kTogether;
}

bool is_past_teardown(const Process& process) {
  return !process.communicators.empty() &&
         ranges::all_of(process.communicators, [](const Communicator& it) { return it.ended != 0; });
}

// Of many ranks that are about their own business, the one that was awaited cannot be told.
bool are_to_blame(const Job& job, const Places& absent, size_t waiting) {
  if (absent.empty() || absent.size() > kMaxSuspects || !job.attempt.missing_ranks.empty()) return false;
  const auto place = [&](const Place& it) { return site_key(job.site(*it.process, standing_site(*it.process))); };
  return absent.size() <= waiting &&
         ranges::all_of(absent, [&](const Place& it) { return place(it) == place(absent.front()); });
}

}  // namespace

std::vector<HostWait> find_host_waits(const Job& job) {
  const Process* stuck = first_stuck(job);
  if (stuck == nullptr) return {};
  const WallTime time = job.clocks.at(*stuck, stuck_time(job, *stuck));
  Places waiters;
  Places absent;
  bool holds_the_job = false;
  bool is_awaited_in_nccl = false;
  size_t waiting = 0;
  for (const Process* process : job.attempt.processes) {
    const Place place = place_of(job.attempt, *process);
    const bool is_awaited = job.waits().awaited.contains(process);
    const bool is_on_host = waits_on_host(job, *process);
    if (is_on_host) {
      waiters.push_back(place);
      holds_the_job = holds_the_job || is_awaited || stuck_time(job, *process) != 0;
      is_awaited_in_nccl = is_awaited_in_nccl || is_awaited;
    }
    if (is_on_host || job.waits().is_waiting(*process) || may_wait_unrecorded(*process) ||
        was_waiting_too(job, *process, time)) {
      ++waiting;
    } else if (is_awaited) {
      return {};  // NCCL's waits lead to it, and say more
    } else if (!exited_well(*process) && place.rank != dossier::kNoRank) {
      absent.push_back(place);
    }
  }
  if (!holds_the_job) return {};
  const auto gave_up =
      ranges::find_if(waiters, [](const Place& it) { return fatal_exception(*it.process) != nullptr; });
  if (gave_up != waiters.end()) std::iter_swap(waiters.begin(), gave_up);
  const bool in_teardown = thread_in_teardown(*waiters.front().process) != nullptr;
  if (in_teardown) std::erase_if(absent, [](const Place& it) { return is_past_teardown(*it.process); });
  if (absent.empty() && (is_awaited_in_nccl || in_teardown)) return {};

  HostWait found{{{.when = time}}, waiters, absent};
  if (!are_to_blame(job, absent, waiting)) {
    found.site = job.site(*waiters.front().process, standing_site(*waiters.front().process));
    found.identity = site_key(found.site);
    return {found};
  }
  std::vector<Party> stalled;
  for (const Place& place : absent) stalled.push_back({place.process, place.rank});
  static_cast<Stall&>(found) = stall_of(job, stalled, nullptr);
  return {found};
}

}  // namespace ncclguard::diagnosis
