#include "incident/signals.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>

#include "incident/arming.h"
#include "incident/death.h"
#include "incident/identity.h"
#include "incident/python.h"
#include "incident/survive.h"
#include "journal/mapping.h"
#include "journal/storage.h"
#include "safe/system.h"

namespace ncclguard::incident {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int, siginfo_t*, void*);

Action g_earlier[NSIG];

// The crash that this thread has passed to an earlier handler, which has not returned. It may have jumped out.
struct PassedOn {
  FatalSignal signal;
  uintptr_t instruction;
};
thread_local PassedOn t_passed_on{};
thread_local bool t_signals_itself = false;

bool is_crash(int signal) { return std::count(kCrashSignals.begin(), kCrashSignals.end(), signal) != 0; }

Action action_of(int signal) {
  Action action{};
  sigaction(signal, nullptr, &action);
  return action;
}

void on_unhandled_crash(int number, siginfo_t* info, void* context);

bool is_default(int signal) {
  const Action action = action_of(signal);
  return action.sa_handler == SIG_DFL || action.sa_sigaction == on_unhandled_crash;
}

void set_default(int signal) {
  const Action by_default{};
  sigaction(signal, &by_default, nullptr);
}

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
  set_default(signal);
  const long thread = syscall(SYS_gettid);
  if (info == nullptr || syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, signal, info) != 0) {
    syscall(SYS_tgkill, getpid(), thread, signal);
  }
}

void call(const Action& action, int signal, siginfo_t* info, void* context) {
  if ((action.sa_flags & SA_RESETHAND) != 0) set_default(signal);
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}

// A signal is no proof of death: a JVM takes SIGSEGV in good health. Returns whether the process will now die.
bool pass_on(const Action& earlier, FatalSignal signal, bool will_recur, siginfo_t* info, void* context) {
  const bool may_be_abort = signal.number == SIGABRT && signal.self_inflicted && !t_signals_itself;
  t_passed_on = {signal, instruction_of(context)};
  call(earlier, signal.number, info, context);
  t_passed_on = {};
  // The handler's stack may be too small for more.
  if (death_is_reported()) return false;
  if (!may_be_abort) return will_recur && is_default(signal.number);
  const CrashesCaught caught;
  return CrashScene(instruction_of(context), CrashScene::From::kSignal).is_in_libc_abort();
}

void meet_crash(const Action& earlier, int number, siginfo_t* info, void* context) {
  const safe::KeepErrno keep_errno;
  // A later handler that chains to this one may pass on less than the kernel gave it.
  siginfo_t unknown{};
  if (info == nullptr) info = &unknown;
  const bool by_fault = info->si_code > 0;
  if (number == SIGBUS && by_fault && armed_here() && journal::holds_address(info->si_addr)) {
    if (journal::abandon_file()) record_identity();
    return;
  }
  meet_crash_in_report();

  const FatalSignal signal{number, by_fault ? reinterpret_cast<uintptr_t>(info->si_addr) : 0,
                           info->si_code == SI_TKILL && info->si_pid == getpid()};
  const bool has_earlier = earlier.sa_handler != SIG_DFL;
  if (has_earlier && !pass_on(earlier, signal, by_fault, info, context)) return;
  meet_fatal_signal(signal, instruction_of(context), CrashScene::From::kSignal);
  if (!has_earlier) die_on_return(number, info);
}

void on_crash(int number, siginfo_t* info, void* context) { meet_crash(g_earlier[number], number, info, context); }

void on_unhandled_crash(int number, siginfo_t* info, void* context) {
  static constexpr Action kNone{};
  meet_crash(kNone, number, info, context);
}

// A later handler that chains to this one would have skipped the default action.
void on_terminate(int signal, siginfo_t* info, void*) {
  const safe::KeepErrno keep_errno;
  if (action_of(signal).sa_sigaction == on_terminate && meet_termination(signal)) die_on_return(signal, info);
}

// With the earlier handler's mask and flags, so that it runs as it asked to.
void install(int signal, Handler handler) {
  Action action = g_earlier[signal] = action_of(signal);
  if (action.sa_handler == SIG_IGN) return;
  if (action.sa_handler == SIG_DFL) action.sa_flags = SA_ONSTACK | SA_RESTART;
  action.sa_flags = (action.sa_flags | SA_SIGINFO) & ~static_cast<int>(SA_RESETHAND);
  action.sa_sigaction = handler;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void install_signal_handlers() {
  for (const int signal : kCrashSignals) install(signal, on_crash);
  // Python notes each signal's handler as it starts, and cannot put back one that it did not install. The first
  // process of a container ignores SIGTERM unless it has a handler.
  if (is_default(SIGTERM) && !python_is_yet_to_start() && getpid() != 1) install(SIGTERM, on_terminate);
}

void remove_signal_handlers() {
  for (int signal = 1; signal <= SIGTERM; ++signal) {
    const Handler handler = action_of(signal).sa_sigaction;
    if (handler == on_crash || handler == on_terminate) sigaction(signal, &g_earlier[signal], nullptr);
    if (handler == on_unhandled_crash) set_default(signal);
  }
}

bool program_catches(int signal) {
  const Handler handler = action_of(signal).sa_sigaction;
  return handler == on_crash || handler == on_terminate ? g_earlier[signal].sa_handler != SIG_DFL : !is_default(signal);
}

CrashesCaught::CrashesCaught() {
  Action catcher{};
  catcher.sa_sigaction = on_unhandled_crash;
  catcher.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : kCrashSignals) {
    if (action_of(signal).sa_handler == SIG_DFL && sigaction(signal, &catcher, nullptr) == 0) taken_ |= 1U << signal;
  }
}

void CrashesCaught::release() {
  for (const int signal : kCrashSignals) {
    if ((taken_ & (1U << signal)) != 0 && is_default(signal)) set_default(signal);
  }
  taken_ = 0;
}

SelfSignal::SelfSignal(int signal, uintptr_t return_address) {
  const bool ends = signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
  if (!armed_here() || !(ends || is_crash(signal))) return;
  const safe::KeepErrno keep_errno;
  t_signals_itself = true;
  if (!is_default(signal)) return;
  if (ends) {
    meet_termination(signal);
    return;
  }
  meet_crash_in_report();
  if (t_passed_on.signal.number == signal) {
    meet_fatal_signal(t_passed_on.signal, t_passed_on.instruction, CrashScene::From::kSignal);
  } else {
    meet_fatal_signal({signal, 0, true}, return_address, CrashScene::From::kCall);
  }
}

SelfSignal::~SelfSignal() { t_signals_itself = false; }

// The signal is blocked for as long as its handler runs.
void note_exit_from_crash_handler() {
  const PassedOn crash = t_passed_on;
  if (crash.signal.number == 0 || !is_blocked(crash.signal.number)) return;
  meet_fatal_signal({crash.signal.number, crash.signal.fault_address, false}, crash.instruction,
                    CrashScene::From::kSignal);
}

}  // namespace ncclguard::incident
