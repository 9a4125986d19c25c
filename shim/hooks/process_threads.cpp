// Every new thread gets a signal stack, since an overflow can be reported only on one.
#include <pthread.h>

#include <atomic>

#include "crash/signal_stack.h"
#include "hooks/process_next.h"
#include "options/options.h"
#include "safe/sanitizers.h"
#include "safe/system.h"

namespace {

namespace crash = ncclguard::crash;

constinit ncclguard::hooks::Next<int(pthread_t*, const pthread_attr_t*, crash::ThreadBody, void*) noexcept> g_create(
    "pthread_create");

enum class Stacks { kUndecided, kGiven, kNotGiven };
std::atomic<Stacks> g_stacks{Stacks::kUndecided};

// Before the first thread starts, since getenv can crash beside another thread's setenv. A sanitizer must be the first
// to run on a new thread, and one that is linked into the program comes before this hook.
[[gnu::constructor]] void decide() {
  if (g_stacks != Stacks::kUndecided) return;
  find_ahead(g_create);
  const bool is_first = ncclguard::safe::first_pthread_create() == reinterpret_cast<void*>(&pthread_create);
  const bool gives = is_first && !ncclguard::safe::has_sanitizer() && !ncclguard::options::disabled();
  g_stacks = gives ? Stacks::kGiven : Stacks::kNotGiven;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
NCCLGUARD_LIBC_HOOK int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, crash::ThreadBody body,
                                       void* argument) noexcept {
  decide();  // another library's constructor may come first
  const bool gives = g_stacks == Stacks::kGiven;
  if (gives && crash::start_with_signal_stack(g_create.get(), thread, attributes, body, argument)) return 0;
  return g_create.get()(thread, attributes, body, argument);
}
