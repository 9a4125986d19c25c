#include "salvage/child_process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "salvage/failure.h"
#include "salvage/threads.h"

namespace ncclguard::salvage {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

int spawn(pid_t& pid, char* const* arguments, char* const* environment, int input) {
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t actions;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  if (error == 0) error = posix_spawn(&pid, arguments[0], &actions, &attributes, arguments, environment);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  return error;
}

}  // namespace

void fail_to_start(int error) {
  throw Failure{Scope::kAnyMemory, fmt::format("the helper cannot be started: {}", std::strerror(error))};
}

std::shared_ptr<ChildProcess> ChildProcess::start(std::vector<std::string> arguments,
                                                  std::vector<std::string> environment, const safe::Fd& input) {
  auto child = std::make_shared<ChildProcess>();
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(environment);
  if (!run_on_new_thread("ncclguard-spawn", [&, child] { child->run(argv.data(), envp.data(), input.get()); }))
    fail_to_start(EAGAIN);
  std::unique_lock lock(child->mutex_);
  child->changed_.wait(lock, [&] { return child->start_error_ >= 0; });
  if (child->start_error_ != 0) fail_to_start(child->start_error_);
  return child;
}

void ChildProcess::run(char* const* arguments, char* const* environment, int input) {
  std::unique_lock lock(mutex_);
  start_error_ = spawn(pid_, arguments, environment, input);
  changed_.notify_all();
  if (start_error_ != 0) return;
  const pid_t pid = pid_;
  lock.unlock();
  // This also returns if the job reaps the child first.
  siginfo_t ended{};
  while (waitid(P_PID, pid, &ended, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  lock.lock();
  pid_ = 0;
  waitpid(pid, nullptr, WNOHANG);
}

void ChildProcess::kill() {
  const std::lock_guard lock(mutex_);
  if (pid_ != 0) ::kill(pid_, SIGKILL);
}

}  // namespace ncclguard::salvage
