// A child of the job that cannot outlive it.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "safe/files.h"

namespace ncclguard::salvage {

// PR_SET_PDEATHSIG follows the thread that started a process. So each child has a thread of the shim's, which starts it
// and then waits for its end.
class ChildProcess {
 public:
  // The child has a session of its own and blocks signals, so a launcher's SIGTERM to the job does not end it. Throws a
  // Failure.
  static std::shared_ptr<ChildProcess> start(std::vector<std::string> arguments, std::vector<std::string> environment,
                                             const safe::Fd& input);

  void kill();

 private:
  void run(char* const* arguments, char* const* environment, int input);

  std::mutex mutex_;
  std::condition_variable changed_;
  int start_error_ = -1;  // until it is known
  pid_t pid_ = 0;         // 0 once the number may belong to another process
};

[[noreturn]] void fail_to_start(int error);

}  // namespace ncclguard::salvage
