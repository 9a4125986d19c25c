// Gives the command each signal that this process takes in its place, unless the command has had it too.
#pragma once

#include <sys/signalfd.h>
#include <sys/types.h>

#include <chrono>
#include <deque>

#include "cli/witness.h"

namespace ncclguard::cli {

class Forwarder {
 public:
  // All signals must be blocked. `in_group` shares this process's group, and `outside` does not.
  Forwarder(pid_t command, Witness& in_group, Witness& outside);
  Forwarder(const Forwarder&) = delete;
  Forwarder& operator=(const Forwarder&) = delete;
  ~Forwarder();

  // Sleeps until a signal comes, SIGCHLD included, or a held one is due, and forwards those that are.
  void run_round();

  bool holds_signals() const { return !held_.empty(); }

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Held {
    signalfd_siginfo signal;
    Time due;
  };
  struct Sighting {
    int signal;
    Time expires;
  };
  struct Record {
    Witness& witness;
    std::deque<Sighting> sightings;

    bool saw(int signal);
  };

  void sleep() const;
  void take_signals();
  void forward(const signalfd_siginfo& signal);

  pid_t command_;
  int signals_ = -1;
  std::deque<Held> held_;
  Record in_group_;
  Record outside_;
};

}  // namespace ncclguard::cli
