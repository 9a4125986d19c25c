#include "crash/death_state.h"

#include <atomic>

#include "safe/system.h"

namespace ncclguard::crash {
namespace {

struct Process {
  safe::LockWord ending_lock{0};
  std::atomic<uint64_t> rescued_at{0};
  std::atomic<bool> exiting{false};
  std::atomic<int> exit_status{0};
  std::atomic<uint64_t> death_due{0};
  std::atomic<format::Incident*> abort{nullptr};
};

struct Thread {
  bool exiting = false;
  int reporting = 0;  // the signal that it will die by
  int reported = 0;   // the same, once the report is done
};

constinit Process g_process;
constinit thread_local Thread t_thread;

}  // namespace

bool process_is(ProcessState state) {
  switch (state) {
    case ProcessState::kRescued:
      return g_process.rescued_at != 0;
    case ProcessState::kExiting:
      return g_process.exiting;
    case ProcessState::kDying:
      return g_process.death_due != 0;
    case ProcessState::kAborted:
      return g_process.abort != nullptr;
  }
  return false;
}

bool thread_is(ThreadState state) {
  switch (state) {
    case ThreadState::kExiting:
      return t_thread.exiting;
    case ThreadState::kReporting:
      return t_thread.reporting != 0;
    case ThreadState::kReported:
      return t_thread.reported != 0;
  }
  return false;
}

void wait_for_earlier_death() {
  if (process_is(ProcessState::kDying) && !thread_is(ThreadState::kReported)) safe::sleep_until(g_process.death_due);
}

EndingLock::EndingLock() : lock_(g_process.ending_lock, safe::kForever) {
  if (lock_) wait_for_earlier_death();
}

bool enter_rescued() {
  uint64_t never = 0;
  return g_process.rescued_at.compare_exchange_strong(never, safe::now());
}

void cancel_rescue() { g_process.rescued_at = 0; }

bool enter_exiting(int status) {
  g_process.exit_status = status;
  return !g_process.exiting.exchange(true);
}

void enter_dying(uint64_t time_to_die) { g_process.death_due = safe::deadline_in(time_to_die); }

void enter_aborted(format::Incident* abort) { g_process.abort = abort; }
format::Incident* leave_aborted() { return g_process.abort.exchange(nullptr); }

void enter_exit_call() { t_thread.exiting = true; }
void begin_report(int signal) { t_thread.reporting = signal; }
void cancel_report() { t_thread.reporting = 0; }

void finish_report() {
  t_thread.reported = t_thread.reporting;
  t_thread.reporting = 0;
}

uint64_t rescue_time() { return g_process.rescued_at; }
int exit_status() { return g_process.exit_status; }
const format::Incident* pending_abort() { return g_process.abort; }
int signal_being_reported() { return t_thread.reporting; }
int reported_signal() { return t_thread.reported; }

}  // namespace ncclguard::crash
