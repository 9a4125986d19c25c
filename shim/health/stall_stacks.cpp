#include "health/stall_stacks.h"

#include <unistd.h>

#include <algorithm>

#include "callsite/frame_table.h"
#include "health/peer_waits.h"
#include "incident/lookup.h"
#include "journal/journal.h"
#include "options/masking.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

using format::ThreadStack;

constexpr size_t kMostThreads = 512;
constexpr size_t kMostQuietThreads = 16;

uint64_t g_previous_count = 0;  // the previous snapshot is this many of the ring's newest records

const format::Thread* current_call(uint32_t tid) {
  const format::Thread* thread = incident::find_by(&format::Thread::tid, tid);
  return thread != nullptr && safe::load(thread->call) != 0 ? thread : nullptr;
}

ThreadStack* newest_record() { return journal::find<ThreadStack>(safe::load(journal::section<ThreadStack>().claimed)); }

ThreadStack to_record(const callsite::ThreadView& view, format::Nanos time, format::Nanos quiet_since) {
  // A thread that spins inside CUDA or NCCL cannot be unwound from outside, but its hook has left its site.
  const format::Thread* call = current_call(view.tid);
  const format::Site in_call = call != nullptr ? safe::load(call->site) : 0;
  ThreadStack record{
      .time = time, .tid = view.tid, .site = in_call != 0 ? in_call : view.site, .wait = journal::intern(view.wait)};
  options::mask_thread_name(view.name, record.name);
  if (view.tid != static_cast<uint32_t>(getpid())) return record;

  const format::Site native = view.beneath != 0 || view.wait == "running" ? view.beneath : view.site;
  const std::string in_mpi = call == nullptr && !view.wait.empty() ? mpi_call(native) : "";
  if (!in_mpi.empty()) record.wait = journal::intern("in " + in_mpi);
  const bool waits_for_peers =
      call == nullptr && (!in_mpi.empty() || incident::is_in_peer_call(view.site) || is_in_c10d(view.beneath));
  record.flags = format::kMainThread | (waits_for_peers ? format::kWaitsForPeers : 0);
  const ThreadStack* before = newest_record();
  const bool stood_there = before != nullptr && before->site == record.site && before->time > quiet_since;
  record.since = call != nullptr ? safe::load(call->entered) : stood_there ? before->since : time;
  return record;
}

// Renews the previous snapshot's time, if it says the same.
bool renew_previous(const std::vector<ThreadStack>& records) {
  if (records.size() != g_previous_count) return false;
  const uint64_t first = safe::load(journal::section<ThreadStack>().claimed) - g_previous_count + 1;
  for (size_t index = 0; index < records.size(); ++index) {
    const ThreadStack* old = journal::find<ThreadStack>(first + index);
    const ThreadStack& fresh = records[index];
    if (old == nullptr || old->tid != fresh.tid || old->site != fresh.site || old->wait != fresh.wait ||
        old->flags != fresh.flags || old->since != fresh.since)
      return false;
  }
  for (size_t index = 0; index < records.size(); ++index) {
    safe::store(journal::ring_slot<ThreadStack>(first + index).time, records[index].time);
  }
  return true;
}

}  // namespace

void record_stacks(callsite::Threads which, format::Nanos quiet_since) {
  const bool quiet = which != callsite::Threads::kAll;
  // Weeks of snapshots of busy threads must not use up the frames that launches need.
  if (quiet && !callsite::has_spare_room()) return;
  const format::Nanos time = safe::now();
  std::vector<ThreadStack> records;
  for (const callsite::ThreadView& view : callsite::view_threads(which, quiet ? kMostQuietThreads : kMostThreads)) {
    records.push_back(to_record(view, time, quiet_since));
  }
  // The main thread goes last: a clean exit keeps only the ring's newest records.
  std::reverse(records.begin(), records.end());
  if (renew_previous(records)) return;
  g_previous_count = records.size();
  for (ThreadStack& record : records) journal::append(record);
}

// The thread may be in the shim's signal handler, so what the kernel says of it means nothing.
void record_last_stack(format::Nanos quiet_since) {
  const callsite::ThreadView view{.tid = static_cast<uint32_t>(getpid()), .site = callsite::main_thread_site()};
  ThreadStack record = to_record(view, safe::now(), quiet_since);
  ThreadStack* before = newest_record();
  if (before != nullptr && before->site == record.site && before->since == record.since) {
    safe::store(before->time, record.time);
  } else if (record.site != 0) {
    journal::append(record);
    g_previous_count = 1;
  }
}

}  // namespace ncclguard::health
