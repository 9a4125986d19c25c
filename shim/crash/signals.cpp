#include "crash/signals.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <utility>

#include "crash/crash_context.h"
#include "crash/death.h"
#include "crash/exit.h"
#include "crash/notices.h"
#include "crash/terminate.h"
#include "journal/journal.h"
#include "journal/mapping.h"
#include "journal/storage.h"
#include "runtime/arming.h"
#include "runtime/family.h"
#include "runtime/identity.h"
#include "runtime/signal_kinds.h"
#include "safe/files.h"
#include "safe/large_stack.h"
#include "safe/racy.h"
#include "safe/system.h"
#include "safe/valgrind.h"

namespace ncclguard::crash {
namespace {

// The crash that this thread has passed to the program's handler, which has not returned. It may have jumped out.
struct PassedOn {
  FatalSignal signal;
  uintptr_t instruction;
  uintptr_t frame = 0;  // the handler's own frames lie below it
};
thread_local PassedOn t_passed_on{};
thread_local int t_passed_on_notice = 0;
thread_local bool t_signals_itself = false;

bool is_blocked(int signal) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, signal) == 1;
}

uintptr_t instruction_of(const void* context) {
  if (context == nullptr) return 0;
  const mcontext_t& machine = static_cast<const ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  return static_cast<uintptr_t>(machine.gregs[REG_RIP]);
#else
  return machine.pc;
#endif
}

// The signal waits until the handler returns, so that a core file shows the crash and not the shim.
void die_on_return(int signal, siginfo_t* info) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
  set_true_default(signal);
  const long thread = syscall(SYS_gettid);
  // Valgrind would take a fault's details for a fault of its own.
  if (info == nullptr || safe::runs_on_valgrind() ||
      syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, signal, info) != 0) {
    syscall(SYS_tgkill, getpid(), thread, signal);
  }
}

bool comes_from_libc_abort(uintptr_t instruction) {
  bool found = false;
  safe::on_large_stack([&] { found = CrashContext(instruction, CrashContext::From::kSignal).is_in_libc_abort(); });
  return found;
}

// A signal is no proof of death: a JVM takes SIGSEGV in good health. Returns whether the process will now die.
bool pass_on(Handler handler, FatalSignal signal, bool will_recur, siginfo_t* info, void* context) {
  const bool may_be_abort = signal.number == SIGABRT && signal.self_inflicted && !t_signals_itself;
  const uintptr_t instruction = instruction_of(context);
  t_passed_on = {signal, instruction, reinterpret_cast<uintptr_t>(__builtin_frame_address(0))};
  handler(signal.number, info, context);
  t_passed_on = {};
  if (death_is_reported(signal.number)) return false;
  const safe::KeepErrno keep_errno;
  if (may_be_abort) return comes_from_libc_abort(instruction);
  return will_recur && instruction_of(context) == instruction && has_default_action(signal.number);
}

void meet_crash(Handler handler, int number, siginfo_t* info, void* context) {
  // A handler that chains to this one may pass on less than the kernel gave it.
  const bool by_fault = info != nullptr && info->si_code > 0;
  if (number == SIGBUS && by_fault && runtime::armed_here() && journal::holds_address(info->si_addr)) {
    const safe::KeepErrno keep_errno;
    safe::on_large_stack([] {
      // Other threads read the emptied journal meanwhile, and take what is missing for unknown.
      if (journal::abandon_file()) safe::racy(runtime::record_identity);
    });
    return;
  }
  meet_crash_in_report();

  PassedOn crash{{number, by_fault ? reinterpret_cast<uintptr_t>(info->si_addr) : 0,
                  info != nullptr && info->si_code == SI_TKILL && info->si_pid == getpid()},
                 instruction_of(context)};
  if (handler != nullptr && !pass_on(handler, crash.signal, by_fault, info, context)) return;
  if (!by_fault && t_passed_on.signal.number == number) crash = t_passed_on;  // its handler has raised it again
  note_sender(info);
  meet_fatal_signal(crash.signal, crash.instruction, CrashContext::From::kSignal);
  if (handler == nullptr) die_on_return(number, info);
}

// Code that bypasses the hooks can find the shim's function and chain to it, where it would have skipped SIG_DFL.
bool is_chained_to(int signal) {
  const Holder holder = holder_of(signal);
  return holder == Holder::kOtherHandler || (holder == Holder::kShimForHandler && t_passed_on_notice == signal);
}

}  // namespace

void meet_signal(Handler handler, int signal, siginfo_t* info, void* context) {
  if (runtime::is_crash(signal)) {
    meet_crash(handler, signal, info, context);
  } else if (handler != nullptr) {
    note_caught_notice(signal, info);
    runtime::note_signal_caught(signal);
    const int outer = std::exchange(t_passed_on_notice, signal);
    handler(signal, info, context);
    t_passed_on_notice = outer;
  } else {
    const safe::KeepErrno keep_errno;
    if (is_chained_to(signal)) return;
    note_sender(info);
    if (meet_termination(signal)) die_on_return(signal, info);
  }
}

void take_stuck_termination() {
  sigset_t pending;
  if (sigpending(&pending) != 0) return;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (!runtime::asks_to_end(signal) || sigismember(&pending, signal) != 1) continue;
    const safe::ProcessStat main_thread = safe::process_stat("self");
    const bool blocks_it = (main_thread.blocked_signals & (uint64_t{1} << (signal - 1))) != 0;
    if (!main_thread.uninterruptible || blocks_it || holder_of(signal) != Holder::kShimForDefault) continue;
    if (meet_termination(signal)) die_by(signal);
  }
}

SelfSignal::SelfSignal(int signal, uintptr_t return_address) {
  const bool ends = runtime::asks_to_end(signal);
  if (!runtime::armed_here() || !(ends || runtime::is_crash(signal))) return;
  const safe::KeepErrno keep_errno;
  t_signals_itself = true;
  if (!has_default_action(signal)) return;
  const bool raises_again = t_passed_on.signal.number == signal;
  // The program may yet wait for a blocked signal, or handle it. If it does neither, the shim sees it arrive.
  if (!raises_again && is_blocked(signal)) {
    intercept(signal);
    return;
  }
  if (ends) {
    if (meet_termination(signal)) hand_back(signal);
    return;
  }
  meet_crash_in_report();
  if (raises_again) {
    meet_fatal_signal(t_passed_on.signal, t_passed_on.instruction, CrashContext::From::kSignal);
  } else {
    meet_fatal_signal({signal, 0, true}, return_address, CrashContext::From::kCall);
  }
}

SelfSignal::~SelfSignal() { t_signals_itself = false; }

// The signal is blocked for as long as its handler runs.
void note_exit_from_crash_handler() {
  constexpr uintptr_t kDeepestHandler = 1 << 20;
  const PassedOn crash = t_passed_on;
  if (crash.frame - reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < kDeepestHandler) note_abort_was_fatal();
  if (crash.signal.number == 0 || !is_blocked(crash.signal.number)) return;
  meet_fatal_signal({crash.signal.number, crash.signal.fault_address, false}, crash.instruction,
                    CrashContext::From::kSignal);
}

}  // namespace ncclguard::crash
