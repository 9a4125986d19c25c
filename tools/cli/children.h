// The children of `run --report` and `watch`: what they share, and what they must not outlive or hold.
#pragma once

#include <sys/types.h>

#include <new>
#include <string>
#include <vector>

namespace ncclguard::cli {

// Forks a child that gets `signal` when this process ends.
pid_t fork_dependent(int signal);

// A pipe's reader or a lock's next owner waits for everyone who has it open. A standard stream becomes /dev/null.
void close_all_but(const std::vector<int>& kept);

std::string end_phrase(int wait_status);  // "exited with status 1", "died by SIGKILL"

void* map_shared(size_t bytes);  // for the life of the process

// A value that the children forked from now on share with this process.
template <class Value>
class Shared {
 public:
  Value& operator*() const { return *value_; }
  Value* operator->() const { return value_; }

 private:
  Value* value_ = new (map_shared(sizeof(Value))) Value();
};

}  // namespace ncclguard::cli
