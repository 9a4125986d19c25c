// The one part of this folder that is not signal-safe: pthread_create allocates.
#include <dlfcn.h>
#include <pthread.h>

#include <csignal>
#include <initializer_list>
#include <new>

#include "safe/sanitizers.h"
#include "safe/system.h"
#include "safe/valgrind.h"

namespace ncclguard::safe {
namespace {

struct Start {
  const char* name;
  void (*body)(void*);
  void* argument;
};

void* run(void* pointer) {
  const HiddenFromSanitizers hidden;
  const Start start = *static_cast<Start*>(pointer);
  delete static_cast<Start*>(pointer);
  pthread_setname_np(pthread_self(), start.name);
  // A fault on a thread that blocks it kills the process without running any handler.
  sigset_t faults;
  sigemptyset(&faults);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS}) sigaddset(&faults, fault);
  pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
  keep_thread_table_reachable();
  start.body(start.argument);
  return nullptr;
}

std::atomic<void*> g_first_pthread_create{nullptr};

}  // namespace

void* first_pthread_create() {
  if (g_first_pthread_create == nullptr) g_first_pthread_create = dlsym(RTLD_DEFAULT, "pthread_create");
  return g_first_pthread_create;
}

bool start_thread(const char* name, void (*body)(void*), void* argument) {
  const KeepErrno keep_errno;
  auto* start = new (std::nothrow) Start{name, body, argument};
  if (start == nullptr) return false;

  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread{};
  // A plain call would go to the shim's hook, past a sanitizer before it. ThreadSanitizer must know of every thread.
  const auto create = reinterpret_cast<decltype(&pthread_create)>(first_pthread_create());
  const bool started = create(&thread, nullptr, run, start) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);

  if (started) {
    pthread_detach(thread);
  } else {
    delete start;
  }
  return started;
}

}  // namespace ncclguard::safe
