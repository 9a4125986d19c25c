#include "hooks/gate.h"

#include <mutex>

#include "collective/steps.h"
#include "comm/errors.h"
#include "guard/results.h"
#include "health/exceptions.h"
#include "health/facts.h"
#include "health/python_hooks.h"
#include "health/stall.h"
#include "hooks/driver_log.h"
#include "hooks/unwatched.h"
#include "loader/driver.h"
#include "progress/cuda_errors.h"
#include "progress/device_assert.h"
#include "progress/out_of_memory.h"
#include "progress/poller.h"
#include "runtime/housekeeping.h"
#include "safe/system.h"

namespace ncclguard::hooks {
namespace {

void on_progress() {
  guard::collect_results();
  comm::check_recovery();
}

void on_exit() {
  progress::stop_poller();
  on_progress();
}

}  // namespace

bool start() {
  const safe::KeepErrno keep_errno;
  if (!startup::arm()) return false;
  static std::once_flag once;
  std::call_once(once, [] {
    health::gather_facts();
    health::watch_for_stalls();
    health::watch_exceptions();
    health::hook_python(start);
  });
  return true;
}

bool start_watching_gpu() {
  const safe::KeepErrno keep_errno;
  if (!start() || loader::find_driver() == nullptr) return false;
  note_unwatched_imports();
  static std::once_flag once;
  std::call_once(once, [] {
    startup::note_gpu_use();
    progress::watch_driver_prints();
    progress::start_poller(on_progress, collective::record_steps);
    runtime::on_exit(on_exit);
    progress::watch_cuda_errors();
    progress::watch_memory();
    listen_to_driver();
    g_watching_gpu.store(true, std::memory_order_release);
  });
  return true;
}

}  // namespace ncclguard::hooks
