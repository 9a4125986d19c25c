// The C library's ways to set or ask for a signal's action or a signal stack, and to wait for a signal. The program
// never sees the shim's.
#include <cerrno>
#include <csignal>

#include "crash/actions.h"
#include "crash/external_signals.h"
#include "crash/signal_stack.h"
#include "hooks/process_next.h"
#include "runtime/signal_kinds.h"

namespace {

namespace runtime = ncclguard::runtime;
namespace crash = ncclguard::crash;
using crash::Action;
using ncclguard::hooks::Next;

using SetHandler = Next<sighandler_t(int, sighandler_t)>;

constinit Next<int(int, const Action*, Action*)> g_sigaction("sigaction");
constinit Next<int(const stack_t*, stack_t*)> g_sigaltstack("sigaltstack");
constinit Next<int(int, int)> g_siginterrupt("siginterrupt");
constinit SetHandler g_signal("signal");
constinit SetHandler g_sysv_signal("sysv_signal");
constinit SetHandler g_sigset("sigset");
constinit Next<int(const sigset_t*, siginfo_t*, const timespec*)> g_sigtimedwait("sigtimedwait");

[[gnu::constructor]] void start() {
  find_ahead(g_sigaction, g_sigaltstack, g_siginterrupt, g_signal, g_sysv_signal, g_sigset, g_sigtimedwait);
}

// These reach sigaction inside the C library, where no hook sees it.
template <class Function, class Value>
auto with_programs_action(Next<Function>& next, int number, Value value) {
  crash::restore_program_action(number);
  const auto result = next.get()(number, value);
  crash::intercept(number);
  return result;
}

}  // namespace

int crash::real_sigaction(int signal, const Action* wanted, Action* earlier) {
  return g_sigaction.get()(signal, wanted, earlier);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
NCCLGUARD_LIBC_HOOK int sigaction(int number, const Action* wanted, Action* earlier) noexcept {
  const int result = crash::real_sigaction(number, wanted, earlier);
  if (result != 0) return result;
  if (earlier != nullptr) *earlier = crash::as_set_by_program(number, *earlier);
  if (wanted != nullptr) crash::intercept(number);
  return result;
}

NCCLGUARD_LIBC_HOOK sighandler_t signal(int number, sighandler_t handler) noexcept {
  return with_programs_action(g_signal, number, handler);
}

NCCLGUARD_LIBC_HOOK sighandler_t sysv_signal(int number, sighandler_t handler) noexcept {
  return with_programs_action(g_sysv_signal, number, handler);
}

NCCLGUARD_LIBC_HOOK sighandler_t sigset(int number, sighandler_t handler) noexcept {
  return with_programs_action(g_sigset, number, handler);
}

NCCLGUARD_LIBC_HOOK int siginterrupt(int number, int interrupts) noexcept {
  return with_programs_action(g_siginterrupt, number, interrupts);
}

NCCLGUARD_LIBC_HOOK int sigaltstack(const stack_t* wanted, stack_t* earlier) noexcept {
  const int result = g_sigaltstack.get()(wanted, earlier);
  if (result == 0) crash::hide_signal_stack(earlier);
  return result;
}

NCCLGUARD_LIBC_HOOK int sigtimedwait(const sigset_t* wanted, siginfo_t* info, const timespec* timeout) {
  siginfo_t own;
  if (info == nullptr) info = &own;
  const int number = g_sigtimedwait.get()(wanted, info, timeout);
  if (number > 0 && runtime::is_external_signal(number)) crash::record_external_signal(number, info);
  return number;
}

NCCLGUARD_LIBC_HOOK int sigwaitinfo(const sigset_t* wanted, siginfo_t* info) {
  return sigtimedwait(wanted, info, nullptr);
}

NCCLGUARD_LIBC_HOOK int sigwait(const sigset_t* wanted, int* number) {
  for (;;) {
    const int taken = sigtimedwait(wanted, nullptr, nullptr);
    if (taken > 0) return *number = taken, 0;
    if (errno != EINTR) return errno;
  }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// The C library's other names for them. In strict ISO C, signal() is __sysv_signal.
asm(".globl __sigaction, bsd_signal, ssignal, __sysv_signal\n"
    ".set __sigaction, sigaction\n"
    ".set bsd_signal, signal\n"
    ".set ssignal, signal\n"
    ".set __sysv_signal, sysv_signal");
