#include "crash/death.h"

#include <sys/prctl.h>

#include <cstdlib>

#include "crash/actions.h"
#include "crash/last_chance.h"
#include "crash/notices.h"
#include "crash/polling.h"
#include "crash/rescue.h"
#include "crash/terminate.h"
#include "crash/watchdogs.h"
#include "incident/raising.h"
#include "incident/table.h"
#include "journal/storage.h"
#include "ncclguard/vendor/cuda.h"
#include "options/options.h"
#include "publish/announce.h"
#include "publish/error_file.h"
#include "publish/mirror.h"
#include "publish/publisher.h"
#include "runtime/arming.h"
#include "runtime/housekeeping.h"
#include "runtime/identity.h"
#include "runtime/signal_kinds.h"
#include "runtime/survive.h"
#include "safe/large_stack.h"
#include "safe/lock.h"
#include "safe/names.h"
#include "safe/sanitizers.h"

namespace ncclguard::crash {
namespace {

using format::Ending;
using format::Incident;

constexpr uint64_t kReportTime = 25 * safe::kSecond;  // beside the handler's; more than all the waits within it
constexpr uint64_t kTimeToDie = 5 * safe::kSecond;
constexpr uint64_t kTimeToTerminate = safe::kSecond / 4;  // no handler of the program's comes first
constexpr uint64_t kRaisePatience = 2 * safe::kSecond;
constexpr uint64_t kHastyFlush = safe::kSecond;
constexpr uint64_t kLongestDeath = 600 * safe::kSecond;  // a SIGABRT handler may write a checkpoint
constexpr size_t kLongestMessage = 4096;
constexpr int kAbortStatus = 128 + SIGABRT;
constexpr int kStatusMask = 0xff;

safe::LockWord g_dying{0};
std::atomic<uint64_t> g_death_due{0};
std::atomic<bool> g_exit_began{false};
std::atomic<int> g_exit_status{0};
std::atomic<Incident*> g_abort{nullptr};  // the one that should have ended the process

thread_local int t_reporting = 0;  // the signal that this thread will die by
thread_local int t_reported = 0;   // the same, once its report is done
thread_local bool t_exits = false;

// Without the shim the first death would have been the only one, so the rest give it time to happen. It may not: a
// program can jump out of its own SIGABRT handler.
void let_earlier_death_happen() {
  if (t_reported == 0 && g_death_due != 0) safe::sleep_until(g_death_due);
}

// Endings are recorded in turn, so that a thread that lags cannot write its own over a later or a final one.
template <typename Step>
void in_turn(Step step) {
  const safe::TimedLock turn(g_dying, safe::kForever);
  if (turn) let_earlier_death_happen();
  step();
}

void wait_out_death() {
  in_turn([] {});
}

bool is_driver_thread() {
  char name[16]{};
  prctl(PR_GET_NAME, name, 0L, 0L, 0L);
  return safe::field_text(name) == vendor::kDriverThread;
}

bool may_hold_crash() { return may_wait_for_exit() && !t_exits && !is_driver_thread(); }

bool policy_is_exit() { return options::get().on_abort < settings::kPolicyGrace; }

// `incident` is null for a death whose cause has been reported.
void report_death(const Incident* incident, int signal, bool by_policy) {
  t_reporting = signal;
  const safe::TimedLock turn(g_dying, safe::kForever);
  let_earlier_death_happen();
  const bool exits = by_policy && policy_is_exit();
  const int status = exits ? static_cast<int>(options::get().on_abort) : signal;
  if (!is_driver_thread()) runtime::run_before_death();
  runtime::record_ending(exits ? Ending::kExited : Ending::kSignaled, status);
  {
    const runtime::Deadline deadline(kReportTime + options::get().handler_timeout_ns);
    if (incident != nullptr) {
      incident::wait_for_raises(kRaisePatience);
      publish::announce(*incident);
      publish::submit(*incident, true);
    }
    publish::finish_publishing();
  }
  publish::settle_error_file();
  if (exits) exit_at_once(status);
  g_death_due = safe::deadline_in(kTimeToDie);
  t_reported = signal;
  t_reporting = 0;
  if (has_default_action(signal)) hand_back(signal);  // the stack may have no room for another handler
}

Incident describe_abort(const CrashContext& context, const Exception& exception) {
  safe::Buffer<256> type;
  safe::write_type_name(type, exception.type);
  return {.kind = format::IncidentKind::kAbort,
          .call = journal::store_text(type.view()),
          .message = journal::store_text(exception.text, kLongestMessage),
          .site = context.record_stack()};
}

int final_status(int status) {
  status &= kStatusMask;
  return status == 0 && rescued() && !options::get().keeps_status_zero ? kAbortStatus : status;
}

// Another crash handler may have put the default actions back past the hooks. A fault in a step of the report must end
// that step, and not the process.
void intercept_crashes() {
  for (const int signal : runtime::kCrashSignals) intercept(signal);
}

void report_abort(uintptr_t return_address) {
  if (!arm_for_crash()) return;
  intercept_crashes();
  const CrashContext context(return_address, CrashContext::From::kCall);
  const Exception exception = context.exception();
  const bool by_heartbeat = is_heartbeat_abort(context, exception);
  if (by_heartbeat && rescued() && !safe::is_main_thread()) retire_monitor();
  Incident abort = describe_abort(context, exception);
  const WatchdogAbort watchdog = classify_abort(context, exception);
  if (by_heartbeat || watchdog != WatchdogAbort::kNone || gave_up_polling(exception.type)) {
    abort.flags |= format::kByWatchdog;
    note_awaited_work(abort);
  }
  if (may_rescue() && !is_driver_thread()) {
    if (watchdog == WatchdogAbort::kHoldsNoLock && !safe::is_main_thread() && begin_grace()) retire_watchdog(abort);
    if (may_hold_crash()) hold_crash(abort);
    abort.flags |= format::kNotRescued;
  }
  Incident* recorded = incident::record(abort);
  report_death(recorded, SIGABRT, true);
  g_abort = recorded;
}

void forget_abort() {
  if (Incident* abort = g_abort.exchange(nullptr)) safe::set_bits(abort->flags, format::kRecovered);
}

void report_signal(FatalSignal signal, uintptr_t address, CrashContext::From from) {
  const safe::HiddenFromSanitizers hidden;
  t_reporting = signal.number;
  intercept_crashes();
  const bool aborts = signal.number == SIGABRT && signal.self_inflicted;
  const Incident incident{.kind = format::IncidentKind::kSignal,
                          .code = signal.number,
                          .message = aborts ? record_libc_abort_message() : 0,
                          .site = CrashContext(address, from).record_stack(),
                          .breach = {.address = signal.fault_address}};
  if (may_hold_crash()) {
    t_reporting = 0;
    hold_crash(incident);
  }
  report_death(incident::record(incident), signal.number, aborts);
}

void report_termination(int signal) {
  const safe::HiddenFromSanitizers hidden;
  record_rounds_after_notice();
  in_turn([&] {
    runtime::record_ending(Ending::kSignaled, signal);
    runtime::run_termination_callbacks();
    publish::settle_error_file();
    publish::close_journal_within(kHastyFlush);
    publish::flush_mirror(kHastyFlush);
    g_death_due = safe::deadline_in(kTimeToTerminate);
  });
}

void report_exit(int status) {
  const safe::HiddenFromSanitizers hidden;
  begin_exit(status);
  runtime::run_before_death();
  in_turn([&] { runtime::record_ending(Ending::kExited, final_status(status)); });
  if (final_status(status) == 0) forget_abort();
  publish::finish_publishing();
  publish::settle_error_file();
  wait_out_death();
}

}  // namespace

bool death_is_reported(int signal) { return t_reported == signal; }

void meet_crash_in_report() {
  runtime::abandon_step();
  if (t_reporting != 0) die_by(t_reporting);
}

void meet_abort(uintptr_t return_address) {
  meet_crash_in_report();
  if (t_reported != SIGABRT) safe::on_large_stack([&] { report_abort(return_address); });
}

void meet_fatal_signal(FatalSignal signal, uintptr_t address, CrashContext::From from) {
  if (t_reported != signal.number && runtime::armed_here())
    safe::on_large_stack([&] { report_signal(signal, address, from); });
}

// Only AddressSanitizer ends the process at its first report by default. It reports leaks once the exit has begun.
void meet_sanitizer_report(std::string_view summary, uintptr_t return_address) {
  constexpr std::string_view kOpening = "SUMMARY: ";
  if (!runtime::armed_here() || g_exit_began || t_reporting != 0 || !summary.starts_with(kOpening)) return;
  summary.remove_prefix(kOpening.size());
  if (!summary.starts_with("AddressSanitizer")) return safe::set_bits(journal::process().flags, format::kMayExitUnseen);
  if (g_abort != nullptr) return;
  const safe::KeepErrno keep_errno;
  safe::on_large_stack([&] {
    Incident* report =
        incident::record({.kind = format::IncidentKind::kAbort,
                          .flags = format::kBySanitizer,
                          .message = journal::store_text(summary, kLongestMessage),
                          .site = CrashContext(return_address, CrashContext::From::kCall).record_stack()});
    if (report == nullptr) return;
    publish::announce(*report);
    publish::submit(*report, true);
    publish::write_dossier();
    publish::settle_error_file();
    g_abort = report;
  });
}

void note_abort_was_fatal() { g_abort = nullptr; }

void forget_old_abort() {
  const Incident* abort = g_abort;
  if (abort != nullptr && safe::time_until(abort->time + kLongestDeath) == 0) forget_abort();
}

bool meet_termination(int signal) {
  if (t_reporting != 0) return false;
  if (runtime::armed_here()) safe::on_large_stack([&] { report_termination(signal); });
  return true;
}

bool begin_exit(int status) {
  if (!runtime::armed_here() || t_reporting != 0) return false;
  const safe::KeepErrno keep_errno;
  t_exits = true;
  bool is_first = false;
  in_turn([&] {
    g_exit_status = status;
    is_first = !g_exit_began.exchange(true);
    if (is_first) runtime::record_ending(Ending::kExiting, status & kStatusMask);
  });
  if (!is_first) return false;
  record_rounds_after_notice();
  runtime::run_exit_callbacks();
  return true;
}

int finish_exit(int status) {
  if (!runtime::armed_here() || t_reporting != 0) return status;
  const safe::KeepErrno keep_errno;
  safe::on_large_stack([&] { report_exit(status); });
  return final_status(status) != (status & kStatusMask) ? final_status(status) : status;
}

void begin_exec() {
  if (!runtime::armed_here()) return;
  in_turn([] {
    safe::set_bits(journal::process().flags, format::kReplaced);
    runtime::record_ending(Ending::kExited, 0);
  });
  publish::settle_error_file();
  publish::flush_mirror(kHastyFlush);
  journal::release_room_for_exec();
}

void undo_exec() {
  if (!runtime::armed_here()) return;
  const safe::KeepErrno keep_errno;
  journal::reserve_room_again();
  runtime::record_ending(Ending::kNone, 0);
  safe::clear_bits(journal::process().flags, format::kReplaced);
  publish::flush_mirror(kHastyFlush);
}

// The real abort() follows the report, so that the program's SIGABRT handlers run as they would have.
void end_rescued_process(std::string_view why) {
  publish::say(why);
  if (g_exit_began) {
    runtime::record_ending(Ending::kExited, final_status(g_exit_status));
    runtime::run_before_death();
    publish::finish_publishing();
    publish::settle_error_file();
    exit_at_once(final_status(g_exit_status));
  }
  report_death(nullptr, SIGABRT, false);
  const runtime::Deadline for_those_handlers(kTimeToDie);
  std::abort();
}

}  // namespace ncclguard::crash
