// The C library's ways to install a signal handler. Only SIGTERM's is touched, and the program never sees that.
#include <csignal>

#include "hooks/process_next.h"
#include "incident/termination.h"

namespace {

using ncclguard::hooks::Next;
using ncclguard::incident::as_installed;
using ncclguard::incident::with_termination_noted;

using Action = struct sigaction;

constinit Next<int(int, const Action*, Action*)> g_sigaction("sigaction");
constinit Next<sighandler_t(int, sighandler_t)> g_signal("signal");

[[gnu::constructor]] void start() { find_ahead(g_sigaction, g_signal); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
NCCLGUARD_LIBC_HOOK int sigaction(int number, const Action* wanted, Action* earlier) noexcept {
  if (number != SIGTERM) return g_sigaction.get()(number, wanted, earlier);
  Action noted = wanted != nullptr ? *wanted : Action{};
  noted.sa_handler = with_termination_noted(noted.sa_handler);
  const int result = g_sigaction.get()(number, wanted != nullptr ? &noted : nullptr, earlier);
  if (result == 0 && earlier != nullptr) earlier->sa_handler = as_installed(earlier->sa_handler);
  return result;
}

NCCLGUARD_LIBC_HOOK sighandler_t signal(int number, sighandler_t handler) noexcept {
  if (number != SIGTERM) return g_signal.get()(number, handler);
  return as_installed(g_signal.get()(number, with_termination_noted(handler)));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
