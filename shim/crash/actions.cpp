#include "crash/actions.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "crash/death.h"
#include "crash/overflow.h"
#include "crash/signals.h"
#include "options/options.h"
#include "runtime/signal_kinds.h"
#include "safe/forks.h"
#include "safe/racy.h"
#include "safe/sanitizers.h"
#include "safe/system.h"
#include "safe/valgrind.h"

namespace ncclguard::crash {
namespace {

// A handler's address, and above it the flags that its relay has to know.
using Target = uint64_t;
constexpr Target kTakesInfo = Target{1} << 63;
constexpr Target kRunsOnce = Target{1} << 62;
constexpr Target kLacksOnStack = Target{1} << 61;  // the shim added SA_ONSTACK

// Each relay serves one handler for good, so it stays right wherever code that bypasses the hooks has saved it. Any
// further handler is installed as it is.
constexpr size_t kRelays = 32;
NCCLGUARD_INHERITED std::array<std::atomic<Target>, kRelays> g_targets{};

// The flags and the mask that came with each SIG_DFL.
Action g_defaults[NSIG];
std::atomic<pid_t> g_intercepting{0};

// The kernel passes all three arguments to every handler.
Handler handler_of(Target target) {
  return reinterpret_cast<Handler>(target & ~(kTakesInfo | kRunsOnce | kLacksOnStack));
}

int added_flags(Target target) {
  return ((target & kTakesInfo) == 0 ? SA_SIGINFO : 0) | ((target & kLacksOnStack) != 0 ? SA_ONSTACK : 0);
}

bool may_be_intercepted(int signal) { return runtime::is_external_signal(signal) || runtime::is_crash(signal); }

Action kernel_action(int signal) {
  Action action{};
  real_sigaction(signal, nullptr, &action);
  return action;
}

// The kernel has put SIG_DFL back, beside the flags that the relay was installed with.
void finish_reset(int signal, Target target, Handler relay) {
  const safe::KeepErrno keep_errno;
  Action action = kernel_action(signal);
  if (action.sa_handler != SIG_DFL && action.sa_sigaction != relay) return;
  action.sa_handler = SIG_DFL;
  action.sa_flags &= ~added_flags(target);
  real_sigaction(signal, &action, nullptr);
  intercept(signal);
}

template <size_t kIndex>
void relay(int signal, siginfo_t* info, void* context) {
  const Target target = g_targets[kIndex];
  if ((target & kRunsOnce) != 0) finish_reset(signal, target, relay<kIndex>);
  if (signal == SIGSEGV) return handle_segv(handler_of(target), (target & kLacksOnStack) == 0, info, context);
  handle_signal(handler_of(target), signal, info, context);
}

void default_action_handler(int signal, siginfo_t* info, void* context) {
  handle_signal(nullptr, signal, info, context);
}

template <size_t... kIndex>
constexpr std::array<Handler, kRelays> relays(std::index_sequence<kIndex...>) {
  return {relay<kIndex>...};
}
constexpr auto kAllRelays = relays(std::make_index_sequence<kRelays>());

// 0 for any other function.
Target target_of(Handler handler) {
  const auto* found = std::find(kAllRelays.begin(), kAllRelays.end(), handler);
  return found != kAllRelays.end() ? g_targets[static_cast<size_t>(found - kAllRelays.begin())].load() : 0;
}

// With the handler's own mask and flags, so that it runs as it asked to.
Action behind_relay(int signal, Action action) {
  // Sanitizers and valgrind keep track of stacks, and report an overflow themselves.
  const bool adds_on_stack =
      signal == SIGSEGV && (action.sa_flags & SA_ONSTACK) == 0 && !safe::has_sanitizer() && !safe::runs_on_valgrind();
  const Target target = reinterpret_cast<Target>(action.sa_sigaction) | (adds_on_stack ? kLacksOnStack : 0) |
                        ((action.sa_flags & SA_SIGINFO) != 0 ? kTakesInfo : 0) |
                        ((action.sa_flags & SA_RESETHAND) != 0 ? kRunsOnce : 0);
  for (size_t index = 0; index < kRelays; ++index) {
    Target held = 0;
    if (!g_targets[index].compare_exchange_strong(held, target) && held != target) continue;
    action.sa_sigaction = kAllRelays[index];
    action.sa_flags |= added_flags(target);
    break;
  }
  return action;
}

Action as_set_by_shim(int signal, const Action& action) {
  if (action.sa_handler == SIG_IGN || action.sa_sigaction == default_action_handler) return action;
  if (action.sa_handler != SIG_DFL) return target_of(action.sa_sigaction) != 0 ? action : behind_relay(signal, action);
  // The first process of a container ignores a request to end unless it has a handler.
  if (death_is_reported(signal) ||
      !(runtime::is_crash(signal) || (runtime::is_termination_request(signal) && getpid() != 1)))
    return action;
  safe::racy([&] { g_defaults[signal] = action; });  // threads that set one signal at once may mix their masks
  Action caught{};
  caught.sa_sigaction = default_action_handler;
  caught.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  // Without the shim the process would be gone, and no other handler would run.
  sigfillset(&caught.sa_mask);
  for (const int crash : runtime::kCrashSignals) sigdelset(&caught.sa_mask, crash);
  return caught;
}

// An action that another thread sets meanwhile is put back, and not lost.
void translate(int signal, Action (*translated)(int, const Action&)) {
  const safe::KeepErrno keep_errno;
  Action wanted = kernel_action(signal);
  for (Handler expected = wanted.sa_sigaction;;) {
    const Action action = translated(signal, wanted);
    if (action.sa_sigaction == expected && wanted.sa_sigaction == expected) return;
    if (real_sigaction(signal, &action, &wanted) != 0 || wanted.sa_sigaction == expected) return;
    expected = action.sa_sigaction;
  }
}

// On x86-64 the C library adds SA_RESTORER to each action that it sets, and one that was never set has no flags.
void clear_restorer([[maybe_unused]] int signal) {
#if defined(__x86_64__)
  struct {
    sighandler_t handler;
    uint64_t flags, restorer, mask;
  } never_set{}, replaced{};
  syscall(SYS_rt_sigaction, signal, &never_set, &replaced, sizeof never_set.mask);
  if (replaced.handler != SIG_DFL) syscall(SYS_rt_sigaction, signal, &replaced, nullptr, sizeof replaced.mask);
#endif
}

}  // namespace

// For a binary without the hooks, which define it otherwise.
[[gnu::weak]] int real_sigaction(int signal, const Action* wanted, Action* earlier) {
  return sigaction(signal, wanted, earlier);
}

void intercept_signals() {
  g_intercepting = getpid();
  for (int signal = 1; signal < NSIG; ++signal) intercept(signal);
}

void stop_intercepting() {
  for (int signal = 1; signal < NSIG; ++signal) restore_program_action(signal);
  g_intercepting = 0;
}

// A child of vfork shares these variables, but has its own actions. In a process that is not armed only a handler for
// a request to end gets a relay, which tells a launcher that passes it on from one that stops its workers by itself.
void intercept(int signal) {
  if (g_intercepting != 0 && may_be_intercepted(signal) && g_intercepting == getpid()) {
    translate(signal, as_set_by_shim);
  } else if (g_intercepting == 0 && runtime::is_termination_request(signal) && !options::started_disabled()) {
    translate(signal, [](int number, const Action& action) {
      return action.sa_handler == SIG_DFL ? action : as_set_by_shim(number, action);
    });
  }
}

void restore_program_action(int signal) {
  if ((g_intercepting == 0 && !runtime::is_termination_request(signal)) || !may_be_intercepted(signal)) return;
  const Action held = kernel_action(signal);
  const Action own = as_set_by_program(signal, held);
  if (own.sa_sigaction == held.sa_sigaction) return;
  translate(signal, as_set_by_program);
  if (own.sa_handler == SIG_DFL && own.sa_flags == 0) clear_restorer(signal);
}

Action as_set_by_program(int signal, const Action& action) {
  if (!may_be_intercepted(signal)) return action;
  if (action.sa_sigaction == default_action_handler) return safe::racy([&] { return g_defaults[signal]; });
  Action own = action;
  if (const Target target = target_of(action.sa_sigaction); target != 0) {
    own.sa_sigaction = handler_of(target);
    own.sa_flags &= ~added_flags(target);
  }
  return own;
}

bool has_default_action(int signal) { return as_set_by_program(signal, kernel_action(signal)).sa_handler == SIG_DFL; }

InstalledHandler installed_handler(int signal) {
  const Action action = kernel_action(signal);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return InstalledHandler::kNoHandler;
  if (action.sa_sigaction == default_action_handler) return InstalledHandler::kShimForDefault;
  return target_of(action.sa_sigaction) != 0 ? InstalledHandler::kShimForHandler : InstalledHandler::kOtherHandler;
}

void set_kernel_default(int signal) {
  static constexpr Action kDefault{};
  real_sigaction(signal, &kDefault, nullptr);
}

}  // namespace ncclguard::crash
