#include "cli/job_control.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <new>
#include <string>
#include <utility>

namespace ncclguard::cli {
namespace {

bool is_stopped(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:")) return line.starts_with("State:\tT");
  }
  return false;
}

}  // namespace

JobControl::JobControl(pid_t command) : supervisor_(getpid()), command_(command) {
  void* memory = mmap(nullptr, sizeof *follows_command_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  follows_command_ = new (memory) std::atomic<bool>(false);
}

JobControl::~JobControl() { munmap(follows_command_, sizeof *follows_command_); }

void JobControl::stop_by(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  *follows_command_ = true;
  std::raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
  *follows_command_ = false;
}

void JobControl::look_from_child() {
  const bool follows = *follows_command_;
  if (!is_stopped(supervisor_)) {
    seen_alone_ = command_was_stopped_ = false;
  } else if (is_stopped(command_)) {
    command_was_stopped_ = true;
  } else if (follows || *follows_command_ || command_was_stopped_) {
    kill(supervisor_, SIGCONT);
  } else if (std::exchange(seen_alone_, true)) {  // a first look may fall in the middle of a signal to the group
    kill(command_, SIGSTOP);
    if (!is_stopped(supervisor_)) kill(command_, SIGCONT);
  }
}

}  // namespace ncclguard::cli
