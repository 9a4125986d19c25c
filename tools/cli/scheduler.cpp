#include "cli/scheduler.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cli/verb.h"

namespace ncclguard::cli {

int exit_status_for(diagnosis::Action action) {
  switch (action) {
    case diagnosis::Action::kFixCode:
      return 81;
    case diagnosis::Action::kFixConfig:
      return 82;
    case diagnosis::Action::kRetry:
      return 83;
    case diagnosis::Action::kDrain:
      return 84;
    default:
      return 85;
  }
}

void write_termination_log(const std::string& path, bool may_create, std::string_view report) {
  constexpr off_t kLongestMessage = 4096;
  constexpr mode_t kMode = 0644;
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK | (may_create ? O_CREAT : 0), kMode);
  if (file < 0 && !may_create) return;
  struct stat status {};
  bool written = file >= 0 && fstat(file, &status) == 0;
  if (written) {
    std::string text = fmt::format("{}{}", status.st_size != 0 ? "\n" : "", report);
    text.resize(
        std::min(text.size(), static_cast<size_t>(kLongestMessage - std::min(kLongestMessage, status.st_size))));
    text.resize(text.rfind('\n') + 1);
    written = write(file, text.data(), text.size()) == std::ssize(text);
  }
  if (!written) warn(fmt::format("cannot write {}: {}", path, std::strerror(errno)));
  if (file >= 0) close(file);
}

}  // namespace ncclguard::cli
