#include "cli/forwarder.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace ncclguard::cli {
namespace {

using Clock = std::chrono::steady_clock;

// A scheduler or pkill signals a job's processes one after the other, and reaches all of them within this time.
constexpr std::chrono::milliseconds kSweep{100};

bool stops(uint32_t signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

// As in the kernel, SIGCONT and a signal that stops take each other back.
bool cancels(uint32_t later, uint32_t earlier) {
  return (later == SIGCONT && stops(earlier)) || (stops(later) && earlier == SIGCONT);
}

}  // namespace

Forwarder::Forwarder(pid_t command, Witness& in_group, Witness& outside)
    : command_(command), in_group_{in_group}, outside_{outside} {
  sigset_t all;
  sigfillset(&all);
  signals_ = signalfd(-1, &all, SFD_NONBLOCK);
}

Forwarder::~Forwarder() { close(signals_); }

// A real-time signal is counted. Others merge, as when `timeout` signals its child and then the whole group.
bool Forwarder::Record::saw(int signal) {
  const auto found =
      std::find_if(sightings.begin(), sightings.end(), [&](const Sighting& each) { return each.signal == signal; });
  if (found == sightings.end()) return false;
  if (signal >= SIGRTMIN) sightings.erase(found);
  return true;
}

void Forwarder::sleep() const {
  Time wake = held_.empty() ? Time::max() : held_.front().due;
  for (const Record* record : {&in_group_, &outside_}) {
    if (held_.empty() && !record->sightings.empty()) wake = std::min(wake, record->sightings.front().expires);
  }
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::max(wake - Clock::now(), Clock::duration{}));
  pollfd sources[] = {
      {signals_, POLLIN}, {in_group_.witness.descriptor(), POLLIN}, {outside_.witness.descriptor(), POLLIN}};
  poll(sources, std::size(sources), wake == Time::max() ? -1 : static_cast<int>(left.count()));
}

void Forwarder::take_signals() {
  for (signalfd_siginfo signal{}; read(signals_, &signal, sizeof signal) > 0;) {
    if (signal.ssi_signo == SIGCHLD && signal.ssi_code > 0) continue;
    if (signal.ssi_pid == static_cast<uint32_t>(outside_.witness.pid())) continue;
    std::erase_if(held_, [&](const Held& each) { return cancels(signal.ssi_signo, each.signal.ssi_signo); });
    held_.push_back({signal, Clock::now() + kSweep});
  }
}

void Forwarder::forward(const signalfd_siginfo& signal) {
  const int number = static_cast<int>(signal.ssi_signo);
  const bool to_group = in_group_.saw(number);
  if (outside_.saw(number)) return;
  if (to_group) {
    // In this process's place the command would have led the group, so one that it makes is the same group.
    if (getpgrp() == getpid() && getpgid(command_) == command_) kill(-command_, number);
  } else if (signal.ssi_pid == static_cast<uint32_t>(command_)) {
    if (getppid() != 0) kill(getppid(), number);  // the command meant its caller
  } else if (signal.ssi_code == SI_QUEUE) {
    sigqueue(command_, number, {.sival_ptr = reinterpret_cast<void*>(signal.ssi_ptr)});
  } else {
    kill(command_, number);
  }
}

// This process may be stopped or starved anywhere in here, so a decision uses only a time from before its inputs.
void Forwarder::run_round() {
  sleep();
  const Time now = Clock::now();
  for (Record* record : {&in_group_, &outside_}) {
    for (const int signal : record->witness.ask()) record->sightings.push_back({signal, Clock::now() + kSweep});
  }
  take_signals();
  for (; !held_.empty() && held_.front().due <= now; held_.pop_front()) forward(held_.front().signal);
  for (Record* record : {&in_group_, &outside_}) {
    std::erase_if(record->sightings, [&](const Sighting& sighting) {
      const auto is_same = [&](const Held& each) { return static_cast<int>(each.signal.ssi_signo) == sighting.signal; };
      return sighting.expires <= now && std::none_of(held_.begin(), held_.end(), is_same);
    });
  }
}

}  // namespace ncclguard::cli
