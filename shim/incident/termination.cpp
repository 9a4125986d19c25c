#include "incident/termination.h"

#include <array>
#include <atomic>
#include <utility>

#include "incident/arming.h"
#include "journal/journal.h"
#include "safe/system.h"

namespace ncclguard::incident {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

// Each relay serves one handler for good, so it stays right wherever a library has saved it. Any further handler is
// installed as it is.
constexpr size_t kRelays = 16;
std::array<std::atomic<sighandler_t>, kRelays> g_handlers{};

// The kernel passes all three arguments to every handler.
template <class To, class From>
To retyped(From function) {
  return reinterpret_cast<To>(reinterpret_cast<void (*)()>(function));
}

// A process that is already exiting did not end because of this signal.
void note_request() {
  if (!armed_here() || safe::load(journal::process().ending) != format::Ending::kNone) return;
  safe::store(journal::process().asked_to_end, safe::now());
}

template <size_t kIndex>
void relay(int signal, siginfo_t* info, void* context) {
  if (signal == SIGTERM) note_request();
  retyped<Handler>(g_handlers[kIndex].load())(signal, info, context);
}

template <size_t... kIndex>
constexpr std::array<Handler, kRelays> relays(std::index_sequence<kIndex...>) {
  return {relay<kIndex>...};
}

sighandler_t relay_at(size_t index) {
  static constexpr auto kAll = relays(std::make_index_sequence<kRelays>());
  return retyped<sighandler_t>(kAll[index]);
}

}  // namespace

sighandler_t with_termination_noted(sighandler_t handler) {
  if (handler == SIG_DFL || handler == SIG_IGN || handler == SIG_ERR || !armed_here()) return handler;
  handler = as_installed(handler);
  for (size_t index = 0; index < kRelays; ++index) {
    sighandler_t held = nullptr;
    if (g_handlers[index].compare_exchange_strong(held, handler) || held == handler) return relay_at(index);
  }
  return handler;
}

sighandler_t as_installed(sighandler_t handler) {
  for (size_t index = 0; index < kRelays; ++index) {
    if (handler == relay_at(index)) return g_handlers[index];
  }
  return handler;
}

void note_terminations() {
  struct sigaction action {};
  struct sigaction replaced {};
  if (sigaction(SIGTERM, nullptr, &action) != 0) return;
  const sighandler_t handler = action.sa_handler;
  action.sa_handler = with_termination_noted(handler);
  if (action.sa_handler == handler || sigaction(SIGTERM, &action, &replaced) != 0) return;
  // Another thread has just installed one of its own.
  if (replaced.sa_handler != handler) sigaction(SIGTERM, &replaced, nullptr);
}

}  // namespace ncclguard::incident
