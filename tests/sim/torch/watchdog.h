// A process group's two threads. Their names, locks, exceptions and ways of dying follow ProcessGroupNCCL.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <thread>

#include "torch/errors.h"

namespace c10d {

// A communicator that the watchdog may abort while the program still holds it.
struct Communicator {
  ncclComm_t handle = nullptr;
  std::atomic<bool> ended = false;
  void abort() {
    if (handle && !ended.exchange(true)) ncclCommAbort(handle);
  }
};

class Watchdog {
 public:
  Watchdog(std::string log_prefix, Communicator& communicator, std::chrono::milliseconds timeout);
  void watch(const std::string& operation, cudaEvent_t end);
  // Joins both threads. The watchdog first sees its work finish, unless the communicator has ended.
  void stop();

 private:
  struct Work {
    std::string description;
    cudaEvent_t end;
    std::chrono::steady_clock::time_point issued;
  };

  void run();
  void poll_until_stopped();
  std::string failure_of(const Work& work) const;
  void handle_failure(const std::string& message);
  void monitor();
  void log(char severity, const std::string& message) const;

  const std::string log_prefix_;
  Communicator& communicator_;
  const std::chrono::milliseconds timeout_;
  std::mutex work_lock_;
  std::condition_variable work_changed_;
  std::list<Work> works_;
  uint64_t sequence_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> heartbeat_ = 0;
  std::mutex monitor_lock_;
  std::condition_variable monitor_woken_;
  std::atomic<bool> monitor_stopping_ = false;
  std::thread watchdog_;
  std::thread monitor_;
};

}  // namespace c10d
