// Keeps the command in step with this process, which is the one that a shell or a scheduler knows: the two stop, go on
// and die together. A stopped or killed process can do nothing, so its witnesses do some of that.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "cli/children.h"

namespace ncclguard::cli {

class JobControl {
 public:
  JobControl();
  JobControl(const JobControl&) = delete;
  JobControl& operator=(const JobControl&) = delete;
  ~JobControl();

  void set_command(pid_t command) { shared_->command = command; }

  // For when that signal has stopped the command. Returns once the command may run again.
  void follow_stop(int signal);

  // For the witness outside the group to call now and then.
  void look_from_outside();

  // For the two witnesses, once this process has been killed.
  void note_that_group_lives() { shared_->group_lives = true; }
  void kill_command() const;

 private:
  struct State {
    std::atomic<pid_t> command{0};
    std::atomic<bool> follows_command{false};
    std::atomic<bool> group_lives{false};
  };

  bool command_has_split_off() const;
  bool lend_terminal() const;

  pid_t supervisor_;
  bool leads_group_;
  Shared<State> shared_;

  // The outside witness's own.
  bool seen_alone_ = false;
  bool command_was_stopped_ = false;
};

}  // namespace ncclguard::cli
