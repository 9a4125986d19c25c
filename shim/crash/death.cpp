#include "crash/death.h"

#include <sys/prctl.h>

#include <cstdlib>

#include "crash/actions.h"
#include "crash/death_state.h"
#include "crash/last_chance.h"
#include "crash/polling.h"
#include "crash/rescue.h"
#include "crash/terminate.h"
#include "crash/watchdogs.h"
#include "incident/raising.h"
#include "incident/table.h"
#include "journal/journal.h"
#include "ncclguard/vendor/cuda.h"
#include "options/options.h"
#include "publish/announce.h"
#include "publish/error_file.h"
#include "publish/publisher.h"
#include "runtime/arming.h"
#include "runtime/housekeeping.h"
#include "runtime/identity.h"
#include "runtime/recoverable.h"
#include "runtime/signal_kinds.h"
#include "safe/large_stack.h"
#include "safe/names.h"
#include "safe/sanitizers.h"

namespace ncclguard::crash {
namespace {

using format::Ending;
using format::Incident;

constexpr uint64_t kReportTime = 25 * safe::kSecond;  // beside the handler's; more than all the waits within it
constexpr uint64_t kTimeToDie = 5 * safe::kSecond;
constexpr uint64_t kRaiseTimeout = 2 * safe::kSecond;
constexpr size_t kLongestMessage = 4096;

bool is_driver_thread() {
  char name[16]{};
  prctl(PR_GET_NAME, name, 0L, 0L, 0L);
  return safe::field_text(name) == vendor::kDriverThread;
}

bool may_park_thread() { return may_wait_for_exit() && !thread_is(ThreadState::kExiting) && !is_driver_thread(); }

bool policy_is_exit() { return options::get().on_abort < settings::kPolicyGrace; }

// `incident` is null for a death whose cause has been reported.
void report_death(const Incident* incident, int signal, bool by_policy) {
  begin_report(signal);
  const EndingLock lock;
  wait_for_earlier_death();  // also if the crash came while this thread held the lock
  const bool exits = by_policy && policy_is_exit();
  const int status = exits ? static_cast<int>(options::get().on_abort) : signal;
  if (!is_driver_thread()) runtime::run_before_death();
  runtime::record_ending(exits ? Ending::kExited : Ending::kSignaled, status);
  {
    const runtime::Deadline deadline(kReportTime + options::get().handler_timeout_ns);
    if (incident != nullptr) {
      incident::wait_for_raises(kRaiseTimeout);
      publish::announce(*incident);
      publish::submit(*incident, true);
    }
    publish::finish_publishing();
  }
  publish::finalize_error_file();
  if (exits) exit_at_once(status);
  enter_dying(kTimeToDie);
  finish_report();
  if (has_default_action(signal)) restore_program_action(signal);  // the stack may have no room for another handler
}

Incident describe_abort(const CrashContext& context, const Exception& exception) {
  safe::Buffer<256> type;
  safe::write_type_name(type, exception.type);
  return {.kind = format::IncidentKind::kAbort,
          .call = journal::store_text(type.view()),
          .message = journal::store_text(exception.text, kLongestMessage),
          .site = context.record_stack()};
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
  if (by_heartbeat && process_is(ProcessState::kRescued) && !safe::is_main_thread()) end_heartbeat_thread();
  Incident abort = describe_abort(context, exception);
  const WatchdogAbort watchdog = classify_abort(context, exception);
  if (by_heartbeat || watchdog != WatchdogAbort::kNone || gave_up_polling(exception.type)) {
    abort.flags |= format::kByWatchdog;
    note_awaited_work(abort);
  }
  if (may_rescue() && !is_driver_thread()) {
    if (watchdog == WatchdogAbort::kHoldsNoLock && !safe::is_main_thread() && begin_grace()) end_watchdog_thread(abort);
    if (may_park_thread()) park_crashed_thread(abort);
    abort.flags |= format::kNotRescued;
  }
  Incident* recorded = incident::record(abort);
  report_death(recorded, SIGABRT, true);
  enter_aborted(recorded);
}

void report_signal(FatalSignal signal, uintptr_t address, CrashContext::From from) {
  const safe::HiddenFromSanitizers hidden;
  begin_report(signal.number);
  intercept_crashes();
  const bool aborts = signal.number == SIGABRT && signal.self_inflicted;
  const Incident incident{.kind = format::IncidentKind::kSignal,
                          .code = signal.number,
                          .message = aborts ? record_libc_abort_message() : 0,
                          .site = CrashContext(address, from).record_stack(),
                          .breach = {.address = signal.fault_address}};
  if (may_park_thread()) {
    cancel_report();
    park_crashed_thread(incident);
  }
  report_death(incident::record(incident), signal.number, aborts);
}

}  // namespace

bool death_is_reported(int signal) { return reported_signal() == signal; }

void handle_nested_crash() {
  runtime::abandon_recoverable_call();
  if (thread_is(ThreadState::kReporting)) die_by(signal_being_reported());
}

void handle_abort(uintptr_t return_address) {
  handle_nested_crash();
  if (reported_signal() != SIGABRT) safe::on_large_stack([&] { report_abort(return_address); });
}

void handle_fatal_signal(FatalSignal signal, uintptr_t address, CrashContext::From from) {
  if (reported_signal() != signal.number && runtime::armed_here())
    safe::on_large_stack([&] { report_signal(signal, address, from); });
}

// Only AddressSanitizer ends the process at its first report by default. It reports leaks once the exit has begun.
void handle_sanitizer_report(std::string_view summary, uintptr_t return_address) {
  constexpr std::string_view kOpening = "SUMMARY: ";
  if (!runtime::armed_here() || process_is(ProcessState::kExiting) || thread_is(ThreadState::kReporting) ||
      !summary.starts_with(kOpening))
    return;
  summary.remove_prefix(kOpening.size());
  if (!summary.starts_with("AddressSanitizer")) return safe::set_bits(journal::process().flags, format::kMayExitUnseen);
  if (process_is(ProcessState::kAborted)) return;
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
    publish::finalize_error_file();
    enter_aborted(report);
  });
}

// The real abort() follows the report, so that the program's SIGABRT handlers run as they would have.
void end_rescued_process(std::string_view why) {
  publish::print_line(why);
  if (process_is(ProcessState::kExiting)) force_exit();
  report_death(nullptr, SIGABRT, false);
  const runtime::Deadline for_those_handlers(kTimeToDie);
  std::abort();
}

}  // namespace ncclguard::crash
