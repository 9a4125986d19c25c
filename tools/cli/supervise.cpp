#include "cli/supervise.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "cli/forwarder.h"
#include "cli/job_control.h"
#include "cli/launch.h"
#include "cli/witness.h"
#include "report/printable.h"

namespace ncclguard::cli {
namespace {

constexpr unsigned kLastSeconds = 5;

// The child waits for a byte from `gate`, so that no signal reaches the command before it can reach the witnesses.
pid_t start_behind(const int (&gate)[2], const std::vector<std::string>& command) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  if (const pid_t child = fork_dependent(); child != 0) return child;
  close(gate[1]);
  if (char go = 0; read(gate[0], &go, 1) != 1) _exit(EXIT_FAILURE);
  close(gate[0]);
  std::signal(SIGCHLD, on_child);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  become(command);
}

// The first process of a container has orphans to reap as well.
int wait_for(pid_t command, Forwarder& forwarder, JobControl& control) {
  for (int stopped_by = 0;; forwarder.run_round()) {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      if (child != command) continue;
      if (WIFEXITED(status) || WIFSIGNALED(status)) return status;
      stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
    }
    if (stopped_by != 0 && !forwarder.holds_signals()) control.stop_by(std::exchange(stopped_by, 0));
  }
}

// False if the child was killed, or is left to die with this process.
bool wait_unless_asked_to_end(pid_t child) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGCHLD}) sigaddset(&signals, each);
  int status = 0;
  for (bool asked = false; waitpid(child, &status, WNOHANG) == 0;) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal == SIGALRM && asked) return false;
    if (signal > 0 && signal != SIGCHLD && !std::exchange(asked, true)) alarm(kLastSeconds);
  }
  return !WIFSIGNALED(status);
}

}  // namespace

Ended supervise(const std::vector<std::string>& command) {
  Ended ended{.started = static_cast<format::Nanos>(std::chrono::steady_clock::now().time_since_epoch().count())};
  int gate[2];
  if (pipe(gate) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  ended.pid = start_behind(gate, command);
  JobControl control(ended.pid);
  Witness in_group(Witness::Group::kShared, command);
  Witness outside(Witness::Group::kOwn, command, [&] { control.look_from_child(); });
  Forwarder forwarder(ended.pid, in_group, outside);
  if (write(gate[1], "", 1) != 1) throw std::system_error(errno, std::generic_category(), "cannot start the command");
  for (const int end : gate) close(end);
  ended.wait_status = wait_for(ended.pid, forwarder, control);
  return ended;
}

void run_aside(const std::function<void()>& work) {
  const pid_t supervisor = getpid();
  try {
    const pid_t child = fork_dependent();
    if (child == 0) work();
    if (child != 0 && !wait_unless_asked_to_end(child)) throw std::runtime_error("it was cut short");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ncclguard: no report: %s\n", report::printable(error.what()).c_str());
  }
  if (getpid() != supervisor) _exit(EXIT_SUCCESS);
}

}  // namespace ncclguard::cli
