#include "health/stall_stacks.h"

#include <unistd.h>

#include <algorithm>

#include "callsite/frame_table.h"
#include "incident/table.h"
#include "journal/journal.h"
#include "options/masking.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

using format::ThreadStack;

constexpr size_t kMostThreads = 512;
constexpr size_t kMostQuietThreads = 16;

uint64_t g_previous_count = 0;  // the previous snapshot is this many of the ring's newest records

// A thread that spins inside CUDA or NCCL cannot be unwound from outside, but its hook has left its site.
format::Site site_of_current_call(uint32_t tid) {
  for (const format::Thread& thread : incident::used_slots<format::Thread>()) {
    if (safe::load(thread.tid) == tid && safe::load(thread.call) != 0) return safe::load(thread.site);
  }
  return 0;
}

ThreadStack to_record(const callsite::ThreadView& view, format::Nanos time) {
  const format::Site in_call = site_of_current_call(view.tid);
  ThreadStack record{.time = time,
                     .tid = view.tid,
                     .flags = view.tid == static_cast<uint32_t>(getpid()) ? format::kMainThread : 0,
                     .site = in_call != 0 ? in_call : view.site,
                     .wait = journal::intern(view.wait)};
  options::mask_thread_name(view.name, record.name);
  return record;
}

// Renews the previous snapshot's time, if it says the same.
bool renew_previous(const std::vector<ThreadStack>& records) {
  if (records.size() != g_previous_count) return false;
  const uint64_t first = safe::load(journal::section<ThreadStack>().claimed) - g_previous_count + 1;
  for (size_t index = 0; index < records.size(); ++index) {
    const ThreadStack* old = journal::find<ThreadStack>(first + index);
    const ThreadStack& fresh = records[index];
    if (old == nullptr || old->tid != fresh.tid || old->site != fresh.site || old->wait != fresh.wait) return false;
  }
  for (size_t index = 0; index < records.size(); ++index) {
    safe::store(journal::ring_slot<ThreadStack>(first + index).time, records[index].time);
  }
  return true;
}

}  // namespace

void record_stacks(callsite::Threads which) {
  const bool quiet = which != callsite::Threads::kAll;
  // Weeks of snapshots of busy threads must not use up the frames that launches need.
  if (quiet && !callsite::has_spare_room()) return;
  const format::Nanos time = safe::now();
  std::vector<ThreadStack> records;
  for (const callsite::ThreadView& view : callsite::view_threads(which, quiet ? kMostQuietThreads : kMostThreads)) {
    records.push_back(to_record(view, time));
  }
  // The main thread goes last: a clean exit keeps only the ring's newest records.
  std::reverse(records.begin(), records.end());
  if (renew_previous(records)) return;
  g_previous_count = records.size();
  for (ThreadStack& record : records) journal::append(record);
}

}  // namespace ncclguard::health
