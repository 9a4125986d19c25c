// A job's last stretch without progress: how long it was, who waited on the host, and whether that was too long.
#pragma once

#include <span>

#include "analysis/job.h"

namespace ncclguard::diagnosis {

// A job that is cancelled after this long without progress was not simply running.
inline constexpr Nanos kLongPause = 5 * kSecond;

struct Pause {
  Nanos idle = 0;                         // since any of its GPUs finished work, until it was cancelled or last seen
  bool was_cancelled = false;             // it was ended from outside, and no rank had failed before
  bool is_rest = false;                   // the job had paused so before, or a server waits for requests
  bool may_await_work = false;            // the ranks that wait on the host do so in a broadcast or a receive
  bool may_serve = false;                 // so do those that wait in NCCL, if any
  WallTime first_standstill = INT64_MAX;  // since when some rank has stood at one line, waiting for no other

  bool is_unusual() const { return idle >= kLongPause && !is_rest; }
};
Pause find_pause(const Job& job);

// When it last finished GPU work, else when it started.
Nanos last_progress(const Process& process);
Nanos stall_time(const Process& process);  // its NCCLGUARD_STALL
// When it was asked to end, else its last sign of life.
Nanos stop_time(const Process& process);

// Where its main thread last stood or gave the GPU work; 0 if not observed.
format::Site standing_site(const Process& process);
// Whether a file of that stack has one of these in its path. Reads its history.
bool stands_in(const Process& process, std::span<const std::string_view> parts);

// The thread that is inside NCCL's teardown, or null.
const format::Thread* thread_in_teardown(const Process& process);

// Whether it was left waiting for other ranks in Gloo, the store, MPI or teardown, or timed out there.
bool waits_on_host(const Job& job, const Process& process);
inline bool is_waiting(const Job& job, const Process& process) {
  return job.waits().is_waiting(process) || waits_on_host(job, process);
}

// When a wait for other ranks had lasted too long, though the shim recorded no stall and no time-out; or 0.
Nanos overdue_time(const Job& job, const Process& process);

}  // namespace ncclguard::diagnosis
