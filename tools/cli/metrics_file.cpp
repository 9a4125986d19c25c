#include "cli/metrics_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "cli/verb.h"

namespace ncclguard::cli {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kReadableByAll = 0644;  // the exporter runs as another user

// Leaves the cause in errno.
bool write_new(const fs::path& path, const std::string& text) {
  unlink(path.c_str());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kReadableByAll);
  if (file < 0) return false;
  fchmod(file, kReadableByAll);
  errno = ENOSPC;  // for a short write
  const bool written = write(file, text.data(), text.size()) == std::ssize(text);
  return close(file) == 0 && written;
}

}  // namespace

MetricsFile::MetricsFile(const std::string& path) {
  std::error_code error;
  path_ = fs::weakly_canonical(fs::absolute(path, error), error);
  if (!path_.has_filename() || (fs::exists(path_, error) && !fs::is_regular_file(path_, error)))
    throw Refusal(fmt::format("--metrics: '{}' is not a plain file; name one, such as FOLDER/ncclguard.prom", path));
  if (!write_new(draft(), "")) throw Refusal(fmt::format("--metrics: cannot write {}: {}", path, std::strerror(errno)));
  unlink(draft().c_str());
}

// The exporter reads every file that ends in .prom. On a shared folder, each node may write the same file.
fs::path MetricsFile::draft() const {
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host - 1);
  return path_.parent_path() / fmt::format(".ncclguard-{}-{}", host, getpid());
}

void MetricsFile::replace(const std::string& text) {
  const bool failed = !write_new(draft(), text) || rename(draft().c_str(), path_.c_str()) != 0;
  if (!std::exchange(is_failing_, failed) && failed)
    warn(fmt::format("cannot write {}: {}", path_.string(), std::strerror(errno)));
  if (failed) unlink(draft().c_str());
}

}  // namespace ncclguard::cli
