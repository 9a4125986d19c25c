#include "runtime/identity.h"

#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "journal/journal.h"
#include "options/environment.h"
#include "options/launcher.h"
#include "options/options.h"
#include "runtime/cgroup.h"
#include "runtime/process_tree.h"
#include "safe/files.h"
#include "safe/system.h"

namespace ncclguard::runtime {
namespace {

constexpr size_t kLongestPath = 1024;

format::Nanos g_started = 0;

format::Text link_target(const char* link) {
  char target[kLongestPath];
  return journal::store_text(
      {target, static_cast<size_t>(std::max<ssize_t>(readlink(link, target, sizeof target), 0))});
}

format::Text node_name() {
  utsname host{};
  uname(&host);
  return journal::store_text(options::get().node.empty() ? host.nodename : options::get().node);
}

void record_ranks(const options::Launcher& launcher) {
  format::Process& self = journal::process();
  safe::store(self.world_size, launcher.world_size);
  safe::store(self.local_rank, launcher.local_rank);
  safe::store(self.rank, launcher.rank);
}

}  // namespace

void record_identity() {
  const options::Options& chosen = options::get();
  const options::Launcher launcher = options::read_launcher(options::is_spawned_worker());
  char boot_id[64];
  format::Process& self = journal::process();
  self.parent_pid = static_cast<uint32_t>(getppid());
  self.start_ticks = safe::process_stat("self").start_ticks;
  if (g_started == 0) g_started = safe::now();
  self.started = g_started;
  self.wall_offset_ns = static_cast<int64_t>(safe::wall_time() - safe::now());
  record_ranks(launcher);
  self.restart_count = launcher.restart_count;
  self.job = journal::store_text(chosen.job.empty() ? launcher.job : chosen.job);
  self.node = node_name();
  self.boot_id = journal::store_text(settings::trim(safe::read_file("/proc/sys/kernel/random/boot_id", boot_id)));
  self.program = link_target("/proc/self/exe");
  self.directory = link_target("/proc/self/cwd");
  self.shim_version = journal::store_text(NCCLGUARD_VERSION);
  self.tags = chosen.tags;
  self.canary = chosen.canary;
  self.stall_ms = static_cast<uint32_t>(std::min<uint64_t>(chosen.stall_ns / safe::kMillisecond, UINT32_MAX));
  self.memory_limit_bytes = find_memory_cgroup();
  self.oom_kills_at_start = oom_kills();
  record_process_tree();
  refresh_process_record();
  safe::store(self.pid, static_cast<uint32_t>(getpid()));
}

void record_late_rank() {
  const safe::KeepErrno keep_errno;
  if (safe::load(journal::process().rank) < 0) record_ranks(options::read_ranks(options::is_spawned_worker()));
}

void refresh_process_record() {
  format::Process& self = journal::process();
  safe::store(self.resident_bytes, safe::process_stat("self").resident_pages * getauxval(AT_PAGESZ));
  safe::store(self.oom_kills, oom_kills());
  safe::store(self.alive, safe::now());
}

void record_ending(format::Ending ending, int status) {
  format::Process& self = journal::process();
  safe::store(self.oom_kills, oom_kills());
  safe::store(self.status, status);
  safe::store(self.ended, ending == format::Ending::kNone ? 0 : safe::now());
  safe::store(self.ending, ending);
}

void forget_survived_signal() {
  constexpr uint64_t kMaxTimeToDie = 60 * safe::kSecond;
  const format::Process& self = journal::process();
  if (safe::load(self.ending) != format::Ending::kSignaled) return;
  const uint64_t certain = safe::load(self.ended) + kMaxTimeToDie + options::get().handler_timeout_ns;
  if (safe::time_until(certain) == 0) record_ending(format::Ending::kNone, 0);
}

}  // namespace ncclguard::runtime
