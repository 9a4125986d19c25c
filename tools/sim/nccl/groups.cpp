// Groups. With a non-blocking communicator in it, a group returns ncclInProgress and another thread does the work.
#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "common/settings.h"
#include "nccl/communicator.h"

namespace sim::nccl {
namespace {

struct Member {
  Communicator communicator;
  std::vector<Task> tasks;
  std::vector<std::function<void()>> jobs;
};
using Group = std::vector<Member>;

thread_local int depth;
thread_local ncclResult_t group_error;
thread_local Group* pending;  // no destructor, so that NCCL still works in exit handlers

Member& member_for(const Communicator& communicator) {
  if (!pending) pending = new Group;
  for (Member& member : *pending) {
    if (member.communicator == communicator) return member;
  }
  return pending->emplace_back(Member{communicator});
}

// Jobs run side by side, since one thread may be setting up several ranks.
void run_jobs(const Group& group) {
  std::vector<std::future<void>> running;
  for (const Member& member : group) {
    if (member.jobs.empty()) continue;
    running.push_back(std::async(group.size() == 1 ? std::launch::deferred : std::launch::async, [&] {
      for (const auto& job : member.jobs) job();
    }));
  }
  for (std::future<void>& job : running) job.get();
}

ncclResult_t run(Group& group) {
  return outcome_of([&] {
    run_jobs(group);
    for (Member& member : group) {
      if (!member.tasks.empty()) launch(member.communicator, std::move(member.tasks));
    }
    return ncclSuccess;
  });
}

void run_later(void* opaque) {
  const std::unique_ptr<Group> group(static_cast<Group*>(opaque));
  std::this_thread::sleep_for(std::chrono::milliseconds(setting("CUDASIM_NONBLOCKING_MS", 1)));
  const ncclResult_t result = run(*group);
  for (Member& member : *group) {
    ncclResult_t expected = ncclInProgress;
    member.communicator->state.compare_exchange_strong(expected, result);
  }
}

ncclResult_t end_group(bool simulated) {
  if (depth == 0) fail(ncclInvalidUsage, "ncclGroupEnd: not in a group call.");
  if (--depth > 0) return ncclSuccess;
  std::unique_ptr<Group> group(std::exchange(pending, nullptr));
  const ncclResult_t error = std::exchange(group_error, ncclSuccess);
  if (error || simulated || !group) return error;
  if (std::all_of(group->begin(), group->end(), [](const Member& member) { return member.communicator->blocking; })) {
    return run(*group);
  }
  for (Member& member : *group) member.communicator->state = ncclInProgress;
  start_thread("nccl-group", run_later, group.release());
  return ncclInProgress;
}

}  // namespace

ncclResult_t in_group(const std::function<void()>& body) {
  ++depth;
  const ncclResult_t result = outcome_of([&] {
    body();
    return ncclSuccess;
  });
  if (result) group_error = result;
  const ncclResult_t ended = end_group(false);
  return result ? result : ended;
}

void add_task(const Communicator& communicator, const Task& task) { member_for(communicator).tasks.push_back(task); }

ncclResult_t add_job(const Communicator& communicator, std::function<void()> job) {
  return in_group([&] { member_for(communicator).jobs.push_back(std::move(job)); });
}

}  // namespace sim::nccl

using namespace sim::nccl;

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return outcome_of([] {
    if (depth > 0) in_group([] { apply_injection("ncclGroupEnd"); });
    return end_group(false);
  });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* estimate) {
  if (estimate) estimate->estimatedTime = 0;
  return outcome_of([] { return end_group(true); });
}
