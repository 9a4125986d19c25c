// The process that reads the job's GPU memory. There is one for each GPU, while it is needed.
#pragma once

#include <memory>
#include <span>

#include "ncclguard/salvage_protocol.h"
#include "safe/files.h"

namespace ncclguard::salvage {

// Finds the helper's program beside the shim, or throws a Failure.
void locate_helper();

class ChildProcess;

// One thread uses it at a time. Every wait for the helper ends at NCCLGUARD_SALVAGE_TIMEOUT.
class Helper {
 public:
  // The helper has ended of itself, for example because it was idle. It is no longer running().
  struct Ended {};

  explicit Helper(int device) : device_(device) {}

  [[nodiscard]] bool running() const { return process_ != nullptr; }

  // These two throw a Failure or Ended.
  void start();
  void ask(const Request& request, int file = -1);

  // The staging memory. It stays mapped for as long as somebody holds this, even if the helper is replaced.
  [[nodiscard]] std::shared_ptr<const char> slot(size_t index) const {
    return {staging_, staging_.get() + index * kSlotBytes};
  }

 private:
  Reply await_reply(safe::Fd& file);
  void stop();

  int device_;
  std::shared_ptr<ChildProcess> process_;
  safe::Fd socket_;
  std::shared_ptr<const char> staging_;
};

}  // namespace ncclguard::salvage
