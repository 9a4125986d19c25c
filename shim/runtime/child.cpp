#include "runtime/child.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "safe/system.h"

// clone() under the name that sanitizers leave alone: they take every clone for a fork.
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace ncclguard::runtime {

int run_in_child(int (*step)(void*), void* argument, std::span<char> stack) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  // With no exit signal, only a wait for clones can see it.
  const int child = __clone(step, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, argument);
  int status = child < 0 ? -1 : 0;
  if (child >= 0) syscall(SYS_wait4, child, &status, __WALL, nullptr);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return status;
}

void set_child_timeout(uint64_t timeout) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  int timer = 0;
  const itimerspec when{{}, safe::to_timespec(timeout)};
  if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0) {
    syscall(SYS_timer_settime, timer, 0, &when, nullptr);
  }
}

}  // namespace ncclguard::runtime
