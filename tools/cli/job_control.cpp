#include "cli/job_control.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <utility>

namespace ncclguard::cli {
namespace {

constexpr std::chrono::milliseconds kTimeToSpeak{500};  // for the witness in the group, if it has survived

bool is_stopped(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:")) return line.starts_with("State:\tT");
  }
  return false;
}

bool has_stopped_child(pid_t pid) {
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", pid));
  return std::any_of(std::istream_iterator<pid_t>(children), std::istream_iterator<pid_t>(), is_stopped);
}

// False unless the first group was in the terminal's foreground. SIGTTOU must be blocked.
bool pass_terminal(pid_t from, pid_t to) {
  const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (terminal < 0) return false;
  const bool passed = tcgetpgrp(terminal) == from && tcsetpgrp(terminal, to) == 0;
  close(terminal);
  return passed;
}

}  // namespace

JobControl::JobControl() : supervisor_(getpid()), leads_group_(getpgrp() == supervisor_) {}

JobControl::~JobControl() {
  if (leads_group_ && shared_->command != 0) pass_terminal(shared_->command, supervisor_);
}

// In this process's place the command would have led the group, so one that it makes, as `timeout` does, is the same.
bool JobControl::command_has_split_off() const { return leads_group_ && getpgid(shared_->command) == shared_->command; }

// Only on demand, since the rest of a pipeline stays in this process's group.
bool JobControl::lend_terminal() const {
  return command_has_split_off() && pass_terminal(supervisor_, shared_->command) &&
         kill(-shared_->command, SIGCONT) == 0;
}

void JobControl::follow_stop(int signal) {
  if ((signal == SIGTTIN || signal == SIGTTOU) && lend_terminal()) return;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  shared_->follows_command = true;
  std::raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
  shared_->follows_command = false;
}

void JobControl::look_from_outside() {
  const pid_t command = shared_->command;
  if (command == 0) return;
  const bool follows = shared_->follows_command;
  if (!is_stopped(supervisor_)) {
    seen_alone_ = command_was_stopped_ = false;
    if (command_has_split_off() && has_stopped_child(command) && !is_stopped(command)) lend_terminal();
  } else if (is_stopped(command)) {
    command_was_stopped_ = true;
  } else if (follows || shared_->follows_command || command_was_stopped_) {
    kill(supervisor_, SIGCONT);
  } else if (std::exchange(seen_alone_, true)) {  // a first look may fall in the middle of a signal to the group
    kill(command, SIGSTOP);
    if (!is_stopped(supervisor_)) kill(command, SIGCONT);
  }
}

// The kernel kills the command too, unless that has changed its user.
void JobControl::kill_command() const {
  const pid_t command = shared_->command;
  if (command == 0) return;
  kill(command, SIGKILL);
  std::this_thread::sleep_for(kTimeToSpeak);
  if (leads_group_ && !shared_->group_lives) kill(-command, SIGKILL);
}

}  // namespace ncclguard::cli
