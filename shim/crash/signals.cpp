#include "crash/signals.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <utility>

#include "crash/crash_context.h"
#include "crash/death.h"
#include "crash/exit.h"
#include "crash/external_signals.h"
#include "crash/terminate.h"
#include "journal/journal.h"
#include "journal/mapping.h"
#include "journal/storage.h"
#include "runtime/arming.h"
#include "runtime/identity.h"
#include "runtime/process_tree.h"
#include "runtime/signal_kinds.h"
#include "safe/files.h"
#include "safe/large_stack.h"
#include "safe/racy.h"
#include "safe/system.h"
#include "safe/valgrind.h"

namespace ncclguard::crash {
namespace {

// The crash that this thread has passed to the program's handler, which has not returned. It may have jumped out.
struct ForwardedCrash {
  FatalSignal signal;
  uintptr_t instruction;
  uintptr_t frame = 0;  // the handler's own frames lie below it
};
thread_local ForwardedCrash t_forwarded_crash{};
thread_local int t_forwarded_signal = 0;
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
  set_kernel_default(signal);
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
bool forward_crash(Handler handler, FatalSignal signal, bool will_recur, siginfo_t* info, void* context) {
  const bool may_be_abort = signal.number == SIGABRT && signal.self_inflicted && !t_signals_itself;
  const uintptr_t instruction = instruction_of(context);
  t_forwarded_crash = {signal, instruction, reinterpret_cast<uintptr_t>(__builtin_frame_address(0))};
  handler(signal.number, info, context);
  t_forwarded_crash = {};
  if (death_is_reported(signal.number)) return false;
  const safe::KeepErrno keep_errno;
  if (may_be_abort) return comes_from_libc_abort(instruction);
  return will_recur && instruction_of(context) == instruction && has_default_action(signal.number);
}

void handle_crash_signal(Handler handler, int number, siginfo_t* info, void* context) {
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
  handle_nested_crash();

  ForwardedCrash crash{{number, by_fault ? reinterpret_cast<uintptr_t>(info->si_addr) : 0,
                        info != nullptr && info->si_code == SI_TKILL && info->si_pid == getpid()},
                       instruction_of(context)};
  if (handler != nullptr && !forward_crash(handler, crash.signal, by_fault, info, context)) return;
  if (!by_fault && t_forwarded_crash.signal.number == number)
    crash = t_forwarded_crash;  // its handler has raised it again
  note_sender(info);
  handle_fatal_signal(crash.signal, crash.instruction, CrashContext::From::kSignal);
  if (handler == nullptr) die_on_return(number, info);
}

// Code that bypasses the hooks can find the shim's function and chain to it, where it would have skipped SIG_DFL.
bool is_chained_to(int signal) {
  const InstalledHandler installed = installed_handler(signal);
  return installed == InstalledHandler::kOtherHandler ||
         (installed == InstalledHandler::kShimForHandler && t_forwarded_signal == signal);
}

}  // namespace

void handle_signal(Handler handler, int signal, siginfo_t* info, void* context) {
  if (runtime::is_crash(signal)) {
    handle_crash_signal(handler, signal, info, context);
  } else if (handler != nullptr) {
    record_external_signal(signal, info);
    runtime::note_termination_request(signal);
    const int outer = std::exchange(t_forwarded_signal, signal);
    handler(signal, info, context);
    t_forwarded_signal = outer;
  } else {
    const safe::KeepErrno keep_errno;
    if (is_chained_to(signal)) return;
    note_sender(info);
    if (handle_termination(signal)) die_on_return(signal, info);
  }
}

void handle_stuck_termination() {
  sigset_t pending;
  if (sigpending(&pending) != 0) return;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (!runtime::is_termination_request(signal) || sigismember(&pending, signal) != 1) continue;
    const safe::ProcessStat main_thread = safe::process_stat("self");
    const bool blocks_it = (main_thread.blocked_signals & (uint64_t{1} << (signal - 1))) != 0;
    if (!main_thread.uninterruptible || blocks_it || installed_handler(signal) != InstalledHandler::kShimForDefault)
      continue;
    if (handle_termination(signal)) die_by(signal);
  }
}

SelfSignal::SelfSignal(int signal, uintptr_t return_address) {
  const bool ends = runtime::is_termination_request(signal);
  if (!runtime::armed_here() || !(ends || runtime::is_crash(signal))) return;
  const safe::KeepErrno keep_errno;
  t_signals_itself = true;
  if (!has_default_action(signal)) return;
  const bool raises_again = t_forwarded_crash.signal.number == signal;
  // The program may yet wait for a blocked signal, or handle it. If it does neither, the shim sees it arrive.
  if (!raises_again && is_blocked(signal)) {
    intercept(signal);
    return;
  }
  if (ends) {
    if (handle_termination(signal)) restore_program_action(signal);
    return;
  }
  handle_nested_crash();
  if (raises_again) {
    handle_fatal_signal(t_forwarded_crash.signal, t_forwarded_crash.instruction, CrashContext::From::kSignal);
  } else {
    handle_fatal_signal({signal, 0, true}, return_address, CrashContext::From::kCall);
  }
}

SelfSignal::~SelfSignal() { t_signals_itself = false; }

// The signal is blocked for as long as its handler runs.
void note_exit_from_crash_handler() {
  constexpr uintptr_t kDeepestHandler = 1 << 20;
  const ForwardedCrash crash = t_forwarded_crash;
  if (crash.frame - reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < kDeepestHandler) note_abort_was_fatal();
  if (crash.signal.number == 0 || !is_blocked(crash.signal.number)) return;
  handle_fatal_signal({crash.signal.number, crash.signal.fault_address, false}, crash.instruction,
                      CrashContext::From::kSignal);
}

}  // namespace ncclguard::crash
