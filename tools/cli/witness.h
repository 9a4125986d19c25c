// A signal does not say whether it was sent to one process, to its group or to all of a job's. A witness is an idle
// child that tells which signals have reached it too.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace ncclguard::cli {

class Witness {
 public:
  enum class Group { kShared, kOwn };

  // These run in the witness.
  struct Duties {
    std::function<void()> each_round;  // at least ten times a second; may be empty
    std::function<void()> if_parent_is_killed;
  };

  // All signals must be blocked.
  Witness(Group group, const std::vector<std::string>& command, const Duties& duties);
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness();

  pid_t pid() const { return pid_; }

  // Can be read when there is news; -1 once the witness is gone.
  int descriptor() const { return socket_; }

  // The signals that have reached it since the last call, up to this moment.
  std::vector<int> ask();

 private:
  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace ncclguard::cli
