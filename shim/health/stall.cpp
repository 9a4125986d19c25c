#include "health/stall.h"

#include <new>

#include "callsite/other_threads.h"
#include "health/stall_stacks.h"
#include "health/stall_watch.h"
#include "incident/incident.h"
#include "loader/heap.h"
#include "options/options.h"
#include "runtime/housekeeping.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

constinit StallWatch g_watch;  // the housekeeping thread's own

void on_tick() {
  const StallWatch::Duties duties = g_watch.tick(safe::now());
  if (duties.recovered) incident::mark_recovered(format::IncidentKind::kStall);
  try {
    if (duties.stacks) record_stacks(*duties.stacks, g_watch.quiet_since());
  } catch (const std::bad_alloc&) {
    options::warn("no memory to record the threads' stacks");
  }
  if (duties.stall) incident::raise(*duties.stall);
}

// A job may end within a tick of moving again.
void on_exit() {
  if (g_watch.check_recovery()) incident::mark_recovered(format::IncidentKind::kStall);
}

}  // namespace

void watch_for_stalls() {
  const safe::KeepErrno keep_errno;
  callsite::prepare_thread_views();
  g_watch = StallWatch(options::get().stall_ns, safe::now());
  runtime::on_tick(on_tick);
  runtime::on_exit(on_exit);
  runtime::on_termination([] { loader::if_memory_allows([] { record_last_stack(g_watch.quiet_since()); }); });
}

}  // namespace ncclguard::health
