#include "analysis/pause.h"

#include "analysis/exceptions.h"
#include "analysis/stuck.h"

namespace ncclguard::diagnosis {
namespace {

constexpr Nanos kDefaultStall = 120 * kSecond;
constexpr Nanos kSnapshotAge = 17 * kSecond;  // the shim takes one this often while nothing moves
constexpr size_t kMostExamined = 4;           // for each, the history is read

bool was_signalled(const Process& process) {
  return process.self.asked_to_end != 0 || end_of(process) == End::kStopped;
}

// Launchers signal the other ranks when one has been killed, so a kill must not have come first.
bool was_cancelled(const Job& job) {
  constexpr WallTime kNever = INT64_MAX;
  WallTime signal = kNever;
  WallTime first_kill = kNever;
  WallTime last_kill = 0;
  for (const Process* process : job.attempt.processes) {
    const WallTime time = job.clocks.at(*process, stop_time(*process));
    if (was_signalled(*process)) {
      signal = std::min(signal, time);
    } else if (end_of(*process) == End::kVanished) {
      first_kill = std::min(first_kill, time);
      last_kill = std::max(last_kill, time);
    }
  }
  if (signal == kNever) signal = first_kill != kNever && last_kill - first_kill < kSecond ? first_kill : kNever;
  return signal != kNever && ranges::all_of(job.attempt.processes, [&](const Process* process) {
           return was_signalled(*process) || end_of(*process) == End::kFinished ||
                  (!process->live && job.clocks.at(*process, process->last_seen()) >= signal);
         });
}

// As it does at every checkpoint or evaluation.
bool paused_so_before(const Process& process, Nanos idle) {
  const std::vector<Collective>& calls = process.collectives;
  constexpr size_t kWarmUp = 3;
  for (size_t index = kWarmUp; index + 1 < calls.size(); ++index) {
    if (calls[index].site == calls.back().site && before(calls[index + 1].time, calls[index].time) > idle / 4 * 3)
      return true;
  }
  return false;
}

// The main thread's newest snapshot, if it has called no collective since.
const format::ThreadStack* last_stack(const Process& process) {
  return process.main_thread && process.main_thread->time >= last_call_time(process) ? &*process.main_thread : nullptr;
}

bool may_await_work(const Process& process) {
  const std::string_view wait = process.text(process.main_thread ? process.main_thread->wait : 0);
  if (wait.starts_with("in MPI")) return wait == "in MPI" || mentions(wait, vendor::kCallsThatAwaitWork);
  return ranges::any_of(process.stack(standing_site(process)), [&](const format::Frame& frame) {
    return vendor::calls_peers(process.text(frame.file)) &&
           mentions(process.text(frame.function), vendor::kCallsThatAwaitWork);
  });
}

bool may_await_work(const Wait& wait, const Process& process) {
  const Collective* call = wait.party(process).call;
  return call != nullptr && (call->operation == Operation::kRecv || call->operation == Operation::kBroadcast);
}

}  // namespace

Nanos last_progress(const Process& process) {
  Nanos time = process.self.started;
  for (const format::Stream& stream : process.streams) time = std::max(time, stream.moved);
  return std::max(time, last_call_time(process));
}

Nanos stall_time(const Process& process) {
  return process.records_the_host() ? process.self.stall_ms * (kSecond / 1000) : kDefaultStall;
}

Nanos stop_time(const Process& process) {
  if (const Nanos notice = heeded_notice(process).time) return notice;
  return process.self.asked_to_end != 0 && !process.live ? process.self.asked_to_end : process.last_seen();
}

Pause find_pause(const Job& job) {
  const std::vector<const Process*>& all = job.attempt.processes;
  Pause pause{~Nanos{0}, was_cancelled(job)};
  for (const Process* process : all) {
    if (end_of(*process) != End::kFinished)
      pause.idle = std::min(pause.idle, before(stop_time(*process), last_progress(*process)));
  }
  if (pause.idle == ~Nanos{0}) return {};
  for (const Process* process : all) {
    const format::ThreadStack* stack = last_stack(*process);
    if (stack != nullptr && !has(*stack, format::kWaitsForPeers))
      pause.first_standstill = std::min(pause.first_standstill, job.clocks.at(*process, stack->since));
  }
  if (pause.idle < kSecond) return pause;
  pause.may_serve =
      ranges::all_of(job.waits().all, [](const Wait& it) { return may_await_work(it, *it.waiters.front().process); });
  const auto is_resting = [&](const Process* process) {
    return paused_so_before(*process, pause.idle) || (pause.may_serve && stands_in(*process, vendor::kServerLoops));
  };
  std::vector<const Process*> examined;
  for (const bool waiting : {false, true}) {
    for (const Process* process : all) {
      if (examined.size() < kMostExamined && job.waits().is_waiting(*process) == waiting) examined.push_back(process);
    }
  }
  const auto waiter = ranges::find_if(all, [](const Process* it) {
    return last_stack(*it) != nullptr && has(*last_stack(*it), format::kWaitsForPeers);
  });
  pause.is_rest = ranges::any_of(examined, is_resting);
  pause.may_await_work = waiter != all.end() && may_await_work(**waiter);
  return pause;
}

format::Site standing_site(const Process& process) {
  const format::Thread* thread = thread_in_call(process);
  if (thread != nullptr && thread->tid == process.self.pid) return thread->site;
  const std::optional<Launch>& newest = process.newest_launch;
  const format::ThreadStack* stack = last_stack(process);
  if (stack != nullptr && (!newest || newest->time <= stack->time)) return stack->site;
  return newest ? newest->site : 0;
}

bool stands_in(const Process& process, std::span<const std::string_view> parts) {
  // A server also does its work beneath its loop, so only the frames inside the job's innermost count.
  for (const format::Frame& frame : process.stack(standing_site(process))) {
    const std::string_view file = process.text(frame.file);
    if (mentions(file, parts)) return true;
    if (sites::python_owner(file) == sites::Owner::kJob) break;
  }
  return false;
}

const format::Thread* thread_in_teardown(const Process& process) {
  const auto found = ranges::find_if(process.threads, [&](const format::Thread& thread) {
    const std::string_view call = process.text(thread.call);
    return call == "ncclCommDestroy" || call == "ncclCommFinalize" || call == "ncclCommAbort";
  });
  return found != process.threads.end() ? &*found : nullptr;
}

bool waits_on_host(const Job& job, const Process& process) {
  if (job.waits().is_waiting(process) || exited_well(process)) return false;
  if (const format::Exception* exception = fatal_exception(process)) {
    const Echo echo = echo_of(job, process, *exception);
    if (echo != Echo::kReported) return echo == Echo::kTimeOut;
  }
  if (thread_in_teardown(process) != nullptr) return true;
  const format::ThreadStack* stack = last_stack(process);
  if (stack == nullptr || stack->time < last_progress(process) ||
      before(process.last_seen(), stack->time) > kSnapshotAge)
    return false;
  // A rank that then failed may have got through that wait, unless another has stood still all along.
  const bool may_have_left =
      end_of(process) == End::kFailed && job.pause().first_standstill > job.clocks.at(process, stack->time + kSecond);
  if (process.records_the_host()) return !may_have_left && has(*stack, format::kWaitsForPeers);
  return job.attempt.processes.size() <= kMaxSuspects && is_in_peer_call(process, stack);
}

Nanos overdue_time(const Job& job, const Process& process) {
  const Pause& pause = job.pause();
  const bool is_hang = pause.was_cancelled && pause.is_unusual();
  if (const Wait* wait = job.waits().oldest(process))
    return is_hang && !may_await_work(*wait, process) ? stop_time(process) - pause.idle + kLongPause / 2 : 0;
  if (!waits_on_host(job, process)) return 0;
  // Without a record of its exception, an error exit from there is taken as a time-out.
  if (end_of(process) == End::kFailed) return process.self.ended;

  const format::Thread* teardown = thread_in_teardown(process);
  const Nanos entered =
      teardown != nullptr ? teardown->entered : process.main_thread.value_or(format::ThreadStack{}).since;
  const Nanos since = std::max(last_progress(process), entered);
  const Nanos stall = stall_time(process);
  // One snapshot shows only where a thread happened to be.
  const bool is_long = process.live
                           ? pause.idle >= stall && before(process.last_seen(), since) >= stall / 2 && !pause.is_rest
                           : is_hang && before(stop_time(process), since) >= kSecond / 2;
  return is_long && !pause.may_await_work ? since + kSecond / 4 : 0;
}

}  // namespace ncclguard::diagnosis
