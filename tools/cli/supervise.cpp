#include "cli/supervise.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "cli/children.h"
#include "cli/forwarder.h"
#include "cli/job_control.h"
#include "cli/launch.h"
#include "cli/verb.h"
#include "cli/witness.h"

namespace ncclguard::cli {
namespace {

constexpr unsigned kLastSeconds = 5;

// Blocks all signals, and keeps what the command is to start with.
class CallersSignals {
 public:
  CallersSignals() : on_child_(std::signal(SIGCHLD, SIG_DFL)) {  // if it is ignored, there is no status to wait for
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &mask_);
  }

  void put_back() const {
    std::signal(SIGCHLD, on_child_);
    sigprocmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  sighandler_t on_child_;
  sigset_t mask_{};
};

// The command begins only after `prepare` has been given its pid.
void start(const std::vector<std::string>& command, const CallersSignals& signals,
           const std::function<void(pid_t)>& prepare) {
  int gate[2];
  if (pipe2(gate, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const pid_t child = fork_dependent(SIGKILL);
  if (child == 0) {
    close(gate[1]);
    if (char go = 0; read(gate[0], &go, 1) != 1) _exit(EXIT_FAILURE);
    signals.put_back();
    become(command);
  }
  prepare(child);
  if (write(gate[1], "", 1) != 1) throw std::system_error(errno, std::generic_category(), "cannot start the command");
  for (const int end : gate) close(end);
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
    if (stopped_by != 0 && !forwarder.holds_signals()) control.follow_stop(std::exchange(stopped_by, 0));
  }
}

}  // namespace

// The command is the newest of the processes, which is the one that `pgrep -n` finds.
Ended supervise(const std::vector<std::string>& command, std::vector<int> kept,
                const std::function<int(const Ended&)>& on_start) {
  Ended ended{.started = static_cast<format::Nanos>(std::chrono::steady_clock::now().time_since_epoch().count())};
  const CallersSignals signals;
  JobControl control;
  Witness in_group(Witness::Group::kShared, command, {{}, [&] { control.note_that_group_lives(); }});
  Witness outside(Witness::Group::kOwn, command,
                  {[&] { control.look_from_outside(); }, [&] { control.kill_command(); }});
  start(command, signals, [&](pid_t pid) {
    ended.pid = pid;
    ended.run = run_id(pid);
    if (on_start) kept.push_back(on_start(ended));
    control.set_command(pid);
    // What they have seen so far may have come before there was a command.
    in_group.ask();
    outside.ask();
  });
  kept.insert(kept.end(), {in_group.descriptor(), outside.descriptor()});
  close_all_but(kept);
  Forwarder forwarder(ended.pid, in_group, outside);
  ended.wait_status = wait_for(ended.pid, forwarder, control);
  return ended;
}

bool wait_unless_asked_to_end(pid_t child) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGCHLD}) sigaddset(&signals, each);
  static bool asked = false;
  if (asked) alarm(kLastSeconds);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal == SIGALRM && asked) return false;
    if (signal > 0 && signal != SIGCHLD && !std::exchange(asked, true)) alarm(kLastSeconds);
  }
  return !WIFSIGNALED(status);
}

void run_aside(const std::function<void()>& work) {
  const pid_t supervisor = getpid();
  try {
    const pid_t child = fork_dependent(SIGKILL);
    if (child == 0) work();
    if (child != 0 && !wait_unless_asked_to_end(child)) throw std::runtime_error("it was cut short");
  } catch (const std::exception& error) {
    warn(std::string("no report: ") + error.what());
  }
  if (getpid() != supervisor) _exit(EXIT_SUCCESS);
}

}  // namespace ncclguard::cli
