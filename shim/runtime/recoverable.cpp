#include "runtime/recoverable.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csetjmp>
#include <utility>

#include "runtime/signal_kinds.h"
#include "safe/system.h"

namespace ncclguard::runtime {
namespace {

constexpr uint64_t kCallTimeout = 5 * safe::kSecond;
constexpr uint64_t kKillDelay = 10 * safe::kSecond;
constexpr int kNoTimer = -1;

thread_local sigjmp_buf* t_recovery_point = nullptr;

// The system calls, since the C library's wrappers may allocate.
int start_timer(int signal, uint64_t timeout) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = signal;
  event._sigev_un._tid = static_cast<pid_t>(safe::thread_id());
  int timer = kNoTimer;
  if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) return kNoTimer;
  const itimerspec when{{}, safe::to_timespec(timeout)};
  syscall(SYS_timer_settime, timer, 0, &when, nullptr);
  return timer;
}

}  // namespace

Deadline::Deadline(uint64_t timeout)
    : abort_timer_(start_timer(SIGABRT, timeout)), kill_timer_(start_timer(SIGKILL, timeout + kKillDelay)) {
  sigset_t crashes;
  sigset_t pending;
  sigemptyset(&crashes);
  sigpending(&pending);
  for (const int signal : kCrashSignals) {
    if (sigismember(&pending, signal) != 1) sigaddset(&crashes, signal);  // the program may be holding one back
  }
  pthread_sigmask(SIG_UNBLOCK, &crashes, &mask_);
}

Deadline::~Deadline() {
  syscall(SYS_timer_delete, abort_timer_);
  syscall(SYS_timer_delete, kill_timer_);
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

void run_recoverable(void (*step)(void*), void* argument) {
  const Deadline deadline(kCallTimeout);
  sigjmp_buf recovery_point;
  if (sigsetjmp(recovery_point, 1) == 0) {
    t_recovery_point = &recovery_point;
    step(argument);
  }
  t_recovery_point = nullptr;
}

bool is_in_recoverable_call() { return t_recovery_point != nullptr; }

void abandon_recoverable_call() {
  if (sigjmp_buf* recovery_point = std::exchange(t_recovery_point, nullptr)) siglongjmp(*recovery_point, 1);
}

}  // namespace ncclguard::runtime
