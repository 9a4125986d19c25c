#include "cli/supervise.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>

#include "cli/launch.h"
#include "cli/verb.h"

namespace ncclguard::cli {
namespace {

sigset_t signals_to_pass_on() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGCHLD})
    sigaddset(&signals, each);
  return signals;
}

}  // namespace

Ended supervise(const std::vector<std::string>& command) {
  const sigset_t signals = signals_to_pass_on();
  sigset_t before;
  sigprocmask(SIG_BLOCK, &signals, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  Ended ended{.started = static_cast<format::Nanos>(std::chrono::steady_clock::now().time_since_epoch().count())};
  ended.pid = fork();
  if (ended.pid < 0) throw Refusal(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (ended.pid == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    become(command);
  }
  while (waitpid(ended.pid, &ended.wait_status, WNOHANG) == 0) {
    siginfo_t sent{};
    // A terminal's signals reach the whole process group, and must not arrive twice.
    if (sigwaitinfo(&signals, &sent) > 0 && sent.si_signo != SIGCHLD && sent.si_code != SI_KERNEL)
      kill(ended.pid, sent.si_signo);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return ended;
}

}  // namespace ncclguard::cli
