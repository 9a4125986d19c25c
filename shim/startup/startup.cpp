#include "startup/startup.h"

#include <pthread.h>

#include "crash/exit.h"
#include "crash/last_chance.h"
#include "crash/overflow.h"
#include "crash/signal_stack.h"
#include "crash/signals.h"
#include "journal/storage.h"
#include "options/options.h"
#include "publish/c_api.h"
#include "publish/mirror.h"
#include "publish/publisher.h"
#include "runtime/arming.h"
#include "runtime/housekeeping.h"
#include "runtime/pruner.h"
#include "runtime/raw_exit.h"
#include "safe/forks.h"
#include "safe/lock.h"

namespace ncclguard::startup {
namespace {

struct FolderQuery {
  journal::FolderChoice place{};
  journal::FolderTest answer;
  std::atomic<uint32_t> answered{0};
};
constinit FolderQuery g_folder_queries[journal::kFolderChoices];

safe::LockWord g_saving{0};
bool g_saved = false;
std::atomic<bool> g_uses_gpu{false};

void answer(void* pointer) {
  FolderQuery& query = *static_cast<FolderQuery*>(pointer);
  query.answer = journal::probe(query.place);
  query.answered = 1;
  safe::wake_all(query.answered);
}

// A file system that has stopped answering takes only the probing thread with it.
journal::FolderTest probe_on_thread(journal::FolderChoice place) {
  FolderQuery& query = g_folder_queries[static_cast<size_t>(place)];
  query.place = place;
  if (!safe::start_thread("ncclguard-probe", answer, &query)) answer(&query);
  const uint64_t deadline = safe::deadline_in(journal::kProbePatience);
  while (query.answered == 0 && safe::time_until(deadline) != 0) {
    safe::wait_on(query.answered, 0, safe::time_until(deadline));
  }
  return query.answered != 0 ? query.answer : journal::FolderTest{};
}

void start_with_threads() {
  crash::set_up_last_chance();
  runtime::detect_raw_exit();
  runtime::on_tick(crash::handle_stuck_termination);
  runtime::on_tick(crash::expire_survived_abort);
  if (!runtime::housekeeper().start("ncclguard-house"))
    options::warn("cannot start a thread; stalls will not be noticed");
  publish::start_publisher();
  publish::start_mirror();
  runtime::start_pruner();
}

void save_state_for_children() {
  const safe::KeepErrno keep_errno;
  const safe::TimedLock lock(g_saving, safe::kForever);
  if (g_saved || runtime::arming_decided() || options::disabled()) return;
  safe::save_variables();
  g_saved = true;
}

// A parent that has only made NCCL's id or written a dossier may fork the workers that use the GPUs.
void in_forked_child() {
  crash::disarm_after_fork();
  const stack_t signal_stack = crash::t_signal_stack;
  if (!g_uses_gpu && safe::restore_variables()) {
    crash::t_signal_stack = signal_stack;
    crash::disarm_after_fork();
    runtime::note_armed_parent();
  }
  g_saving = 0;
}

}  // namespace

void start_process() {
  static std::atomic<bool> started{false};
  if (started.exchange(true)) return;
  runtime::note_start();
  options::started_disabled();
  safe::find_thread_variables();
  pthread_atfork(nullptr, nullptr, in_forked_child);
}

void note_gpu_use() { g_uses_gpu = true; }

bool arm_thread() {
  if (!runtime::arming_decided()) {
    start_process();
    save_state_for_children();
    const runtime::ArmingSteps steps{.open_storage = [] { journal::open_storage(probe_on_thread, true); },
                                     .start = start_with_threads,
                                     .finish = publish::record_annotations};
    if (!runtime::arm_with(steps)) return false;
  }
  t_seen = true;
  if (runtime::armed()) crash::give_signal_stack();
  return runtime::armed();
}

}  // namespace ncclguard::startup
