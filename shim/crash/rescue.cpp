#include "crash/rescue.h"

#include <algorithm>

#include "crash/crash_context.h"
#include "crash/death.h"
#include "crash/death_state.h"
#include "crash/grace.h"
#include "crash/watchdogs.h"
#include "incident/incident.h"
#include "incident/table.h"
#include "options/environment.h"
#include "options/options.h"
#include "publish/announce.h"
#include "publish/publisher.h"
#include "runtime/python.h"
#include "safe/lock.h"
#include "safe/worker.h"
#include "safe/writer.h"

// pthread_exit unwinds the stack, and unwinding through std::terminate would abort again. This frame claims to be the
// outermost, so the unwinding stops here; the thread's destructors still run, and it can be joined.
extern "C" [[noreturn]] void ncclguard_end_thread();
asm(R"(
  .pushsection .text
  .p2align 4
  .type ncclguard_end_thread, %function
ncclguard_end_thread:
  .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
  .cfi_undefined rip
  and $-16, %rsp
  xor %edi, %edi
  call pthread_exit@PLT
  ud2
)"
#elif defined(__aarch64__)
    R"(
  .cfi_undefined x30
  mov x0, #0
  bl pthread_exit
  brk #0
)"
#else
#error "ncclguard supports x86-64 and AArch64"
#endif
    R"(
  .cfi_endproc
  .size ncclguard_end_thread, . - ncclguard_end_thread
  .popsection
)");

namespace ncclguard::crash {
namespace {

using format::Ending;

constexpr uint64_t kExitTime = 30 * safe::kSecond;
constexpr uint64_t kReminder = 60 * safe::kSecond;

safe::LockWord g_lock{0};
std::atomic<format::Incident*> g_first_rescue{nullptr};
std::atomic<bool> g_announced{false};

// The grace thread's own.
uint64_t g_exit_deadline = safe::kForever;
uint64_t g_reminders = 0;

void remind(uint64_t held) {
  if (held / kReminder == g_reminders) return;
  g_reminders = held / kReminder;
  safe::Buffer<160> words;
  publish::print_line(
      (words << "still holding this failed rank after " << g_reminders << " min; its GPU cannot be used").view());
}

// Python joins PyTorch's threads while it finalises, before any exit call, and may never get past that.
bool is_exiting() {
  const Ending ending = safe::load(journal::process().ending);
  return ending == Ending::kExiting || ending == Ending::kExited || runtime::python_is_finalizing();
}

uint64_t check_grace_period() {
  const uint64_t grace = options::get().grace_ns;
  if (grace != safe::kForever) {
    const uint64_t left = grace_left(rescue_time());
    if (left == 0) end_rescued_process("the grace period is over");
    return std::min(left, safe::kSecond);  // a salvage that returns takes back the time that was held for it
  }
  if (is_exiting() && g_exit_deadline == safe::kForever) g_exit_deadline = safe::deadline_in(kExitTime);
  if (safe::time_until(g_exit_deadline) == 0) end_rescued_process("its exit has hung");
  remind(safe::now() - rescue_time());
  return safe::kSecond;
}

constinit safe::Worker g_grace(check_grace_period);

void announce_grace_period() {
  const uint64_t grace = options::get().grace_ns;
  safe::Buffer<200> words;
  words << "ended PyTorch's watchdog in place of the process, which may run on ";
  if (grace == safe::kForever) {
    words << "without limit";
  } else {
    words << "for " << (grace + safe::kSecond / 2) / safe::kSecond << " s";
  }
  publish::print_line((words << " to save its state (NCCLGUARD_GRACE)").view());
}

}  // namespace

bool may_rescue() {
  return incident::sticky_error_seen() && options::get().on_abort == settings::kPolicyGrace &&
         options::get().grace_ns != 0;
}

bool must_fail_error_check(uintptr_t return_address) {
  return may_rescue() && is_check_before_abort(CrashContext(return_address, CrashContext::From::kCall));
}

bool must_keep_communicator(uintptr_t return_address) {
  // Under that setting the watchdog only cleans up, and no abort follows.
  if (!may_rescue() || options::variable("TORCH_NCCL_ASYNC_ERROR_HANDLING") == "2") return false;
  return is_on_watchdog_thread(CrashContext(return_address, CrashContext::From::kCall));
}

bool begin_grace() {
  const safe::TimedLock lock(g_lock, safe::kForever);
  if (enter_rescued() && !g_grace.start("ncclguard-grace")) cancel_rescue();
  return process_is(ProcessState::kRescued);
}

void end_watchdog_thread(format::Incident abort) {
  abort.flags |= format::kRescued;
  const bool first = !g_announced.exchange(true);
  if (format::Incident* recorded = incident::record(abort)) {
    if (first) g_first_rescue = recorded;
    publish::submit(*recorded, first);
  }
  if (first) announce_grace_period();
  ncclguard_end_thread();
}

void end_heartbeat_thread() {
  if (format::Incident* rescue = g_first_rescue) safe::add(rescue->repeats);
  ncclguard_end_thread();
}

bool may_wait_for_exit() { return may_rescue() && is_exiting() && !safe::is_main_thread(); }

void wait_for_exit() { safe::sleep_until(safe::deadline_in(std::min(options::get().grace_ns, kExitTime))); }

// A crashed thread may hold any lock, so it starts no grace thread and keeps the time itself.
void park_crashed_thread(format::Incident crash) {
  enter_rescued();
  crash.flags |= format::kRescued;
  if (format::Incident* recorded = incident::record(crash)) publish::submit(*recorded, false);
  publish::print_line("a thread crashed during the exit that follows the fault; the exit goes on without it");
  wait_for_exit();
  end_rescued_process("its exit has hung");
}

}  // namespace ncclguard::crash
