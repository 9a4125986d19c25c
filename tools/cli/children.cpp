#include "cli/children.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <string>

#include "analysis/process_end.h"
#include "cli/verb.h"

namespace ncclguard::cli {

pid_t fork_dependent(int signal) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw Refusal(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, signal);
  if (getppid() != parent) std::raise(signal);
  return 0;
}

void close_all_but(const std::vector<int>& kept) {
  std::vector<int> unwanted;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (std::count(kept.begin(), kept.end(), descriptor) == 0) unwanted.push_back(descriptor);
  }
  for (const int descriptor : unwanted) {
    close(descriptor);
    if (descriptor <= STDERR_FILENO) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

std::string end_phrase(int wait_status) {
  return WIFEXITED(wait_status) ? fmt::format("exited with status {}", WEXITSTATUS(wait_status))
                                : "died by " + diagnosis::signal_name(WTERMSIG(wait_status));
}

void* map_shared(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return memory;
}

}  // namespace ncclguard::cli
