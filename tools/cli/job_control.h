// Keeps the command and this process, which is the one that a shell or a scheduler knows, stopped and running together.
#pragma once

#include <sys/types.h>

#include <atomic>

namespace ncclguard::cli {

class JobControl {
 public:
  explicit JobControl(pid_t command);
  JobControl(const JobControl&) = delete;
  JobControl& operator=(const JobControl&) = delete;
  ~JobControl();

  // Stops this process by the signal that has stopped the command, and returns when it is continued.
  void stop_by(int signal);

  // For a child to call now and then, since a stopped process can do nothing. Passes on a SIGSTOP, and continues this
  // process if the command runs again or has ended.
  void look_from_child();

 private:
  pid_t supervisor_;
  pid_t command_;
  std::atomic<bool>* follows_command_;  // shared with the child

  // The child's own.
  bool seen_alone_ = false;
  bool command_was_stopped_ = false;
};

}  // namespace ncclguard::cli
