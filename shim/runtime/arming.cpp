#include "runtime/arming.h"

#include <unistd.h>

#include "journal/journal.h"
#include "journal/mapping.h"
#include "journal/storage.h"
#include "options/environment.h"
#include "options/options.h"
#include "runtime/identity.h"
#include "safe/lock.h"

namespace ncclguard::runtime {
namespace {

safe::LockWord g_lock{0};
std::atomic<bool> g_decided{false};
std::atomic<pid_t> g_pid{0};
bool g_parent_was_armed = false;

void log_armed() {
  const format::Process& self = journal::process();
  safe::Buffer<1024> line;
  line << "version " NCCLGUARD_VERSION " armed in pid " << self.pid << ", rank ";
  if (const int32_t rank = safe::load(self.rank); rank >= 0) {
    line << rank;
  } else {
    line << "unknown";
  }
  line << ", folder " << (*journal::folder() != '\0' ? journal::folder() : "none")
       << ", hooks on NCCL, the CUDA driver, abort, fatal signals and exit";
  options::warn(line.view());
}

void arm_once(const ArmingSteps& steps) {
  if (options::disabled()) return;
  options::load();
  if (!journal::map_memory()) {
    options::warn("no memory for a journal; this process is not watched");
    return;
  }
  record_identity();
  journal::choose_roots();
  steps.open_storage();
  options::find_mistakes(journal::warn_once_per_node);
  steps.start();
  g_armed = true;
  steps.finish();
  if (options::get().log == options::Log::kInfo) log_armed();
}

}  // namespace

void note_start() {
  options::remember_start();
  g_pid = getpid();
}

// A fork in the middle of arming leaves that half done, so that counts as decided too.
void note_fork() {
  g_pid = getpid();
  safe::forget_thread_id();
  if (g_lock.exchange(0) != 0) g_decided = true;
  g_armed = false;
}

void note_armed_parent() { g_parent_was_armed = true; }

bool armed_here() { return armed() && g_pid == getpid(); }

bool arming_decided() { return g_decided; }

bool arm_with(const ArmingSteps& steps) {
  if (g_pid != getpid()) return false;
  const safe::KeepErrno keep_errno;
  const safe::TimedLock lock(g_lock, safe::kForever);
  if (lock && !g_decided) {
    arm_once(steps);
    g_decided = true;
  }
  return armed();
}

bool may_arm_for_crash() {
  if (g_pid == 0) note_start();
  return !g_decided && !g_parent_was_armed && g_pid == getpid();
}

}  // namespace ncclguard::runtime
