#include "crash/terminate.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "crash/actions.h"
#include "safe/system.h"

namespace ncclguard::crash {

void die_by(int signal) {
  constexpr int kSignalStatusBase = 128;
  set_kernel_default(signal);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  syscall(SYS_tgkill, getpid(), safe::thread_id(), signal);
  // The first process of a container does not die of its own signals.
  exit_at_once(kSignalStatusBase + signal);
}

void exit_at_once(int status) {
  t_exits_at_once = true;
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace ncclguard::crash
