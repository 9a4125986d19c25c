#include "crash/exit.h"

#include <csignal>

#include "crash/death_state.h"
#include "crash/external_signals.h"
#include "crash/terminate.h"
#include "journal/journal.h"
#include "journal/storage.h"
#include "options/options.h"
#include "publish/error_file.h"
#include "publish/mirror.h"
#include "publish/publisher.h"
#include "runtime/arming.h"
#include "runtime/housekeeping.h"
#include "runtime/identity.h"
#include "safe/large_stack.h"
#include "safe/sanitizers.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

using format::Ending;
using format::Incident;

constexpr uint64_t kTimeToTerminate = safe::kSecond / 4;  // no handler of the program's comes first
constexpr uint64_t kShortFlushTimeout = safe::kSecond;
constexpr int kAbortStatus = 128 + SIGABRT;
constexpr int kStatusMask = 0xff;
constexpr uint64_t kMaxAbortHandlerTime = 600 * safe::kSecond;  // a SIGABRT handler may write a checkpoint

int final_status(int status) {
  status &= kStatusMask;
  return status == 0 && process_is(ProcessState::kRescued) && !options::get().keeps_status_zero ? kAbortStatus : status;
}

void mark_abort_survived() {
  if (Incident* abort = leave_aborted()) safe::set_bits(abort->flags, format::kRecovered);
}

void report_termination(int signal) {
  const safe::HiddenFromSanitizers hidden;
  record_rounds_after_signal();
  const EndingLock lock;
  runtime::record_ending(Ending::kSignaled, signal);
  runtime::run_termination_callbacks();
  publish::finalize_error_file();
  publish::close_journal_within(kShortFlushTimeout);
  publish::flush_mirror(kShortFlushTimeout);
  enter_dying(kTimeToTerminate);
}

void report_exit(int status) {
  const safe::HiddenFromSanitizers hidden;
  begin_exit(status);
  runtime::run_before_death();
  {
    const EndingLock lock;
    runtime::record_ending(Ending::kExited, final_status(status));
  }
  if (final_status(status) == 0) mark_abort_survived();
  publish::finish_publishing();
  publish::finalize_error_file();
  const EndingLock lock;  // another thread may be reporting a death, which then ends the process
}

}  // namespace

void note_abort_was_fatal() { leave_aborted(); }

void expire_survived_abort() {
  const Incident* abort = pending_abort();
  if (abort != nullptr && safe::time_until(abort->time + kMaxAbortHandlerTime) == 0) mark_abort_survived();
}

bool handle_termination(int signal) {
  if (thread_is(ThreadState::kReporting)) return false;
  if (runtime::armed_here()) safe::on_large_stack([&] { report_termination(signal); });
  return true;
}

bool begin_exit(int status) {
  if (!runtime::armed_here() || thread_is(ThreadState::kReporting)) return false;
  const safe::KeepErrno keep_errno;
  enter_exit_call();
  {
    const EndingLock lock;
    if (!enter_exiting(status)) return false;
    runtime::record_ending(Ending::kExiting, status & kStatusMask);
  }
  record_rounds_after_signal();
  runtime::run_exit_callbacks();
  return true;
}

int finish_exit(int status) {
  if (!runtime::armed_here() || thread_is(ThreadState::kReporting)) return status;
  const safe::KeepErrno keep_errno;
  safe::on_large_stack([&] { report_exit(status); });
  return final_status(status) != (status & kStatusMask) ? final_status(status) : status;
}

void begin_exec() {
  if (!runtime::armed_here()) return;
  {
    const EndingLock lock;
    safe::set_bits(journal::process().flags, format::kReplaced);
    runtime::record_ending(Ending::kExited, 0);
  }
  publish::finalize_error_file();
  publish::flush_mirror(kShortFlushTimeout);
  journal::release_room_for_exec();
}

void undo_exec() {
  if (!runtime::armed_here()) return;
  const safe::KeepErrno keep_errno;
  journal::reserve_room_again();
  runtime::record_ending(Ending::kNone, 0);
  safe::clear_bits(journal::process().flags, format::kReplaced);
  publish::flush_mirror(kShortFlushTimeout);
}

void force_exit() {
  runtime::record_ending(Ending::kExited, final_status(exit_status()));
  runtime::run_before_death();
  publish::finish_publishing();
  publish::finalize_error_file();
  exit_at_once(final_status(exit_status()));
}

}  // namespace ncclguard::crash
