#include "cli/output.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <utility>

namespace ncclguard::cli {
namespace {

constexpr size_t kLongestJobName = 80;
constexpr mode_t kPrivateFile = 0600;

std::string default_name(const dossier::Attempt& attempt, const std::string& ending) {
  std::string job = attempt.job.substr(0, kLongestJobName);
  std::replace_if(
      job.begin(), job.end(), [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  return fmt::format("ncclguard-{}-{}{}", job, attempt.number, ending);
}

}  // namespace

Flag output_flag(const std::string& ending) {
  return {.name = "output",
          .value = "FILE",
          .help = "The new file to write, or - for standard output. By default ncclguard-JOB-ATTEMPT" + ending + ".",
          .letter = 'o'};
}

std::string write_output(const Arguments& arguments, const dossier::Attempt& attempt, const std::string& ending,
                         const std::function<void(int descriptor)>& fill) {
  const std::string path = arguments.get("output", default_name(attempt, ending));
  const bool piped = path == "-";
  if (piped && isatty(STDOUT_FILENO) != 0) throw Refusal("this is binary data, and standard output is a terminal");
  int descriptor =
      piped ? dup(STDOUT_FILENO) : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kPrivateFile);
  if (descriptor < 0 && errno == EEXIST) throw Refusal(path + " exists: remove it, or name another file with --output");
  if (descriptor < 0) throw Refusal(fmt::format("cannot write {}: {}", path, std::strerror(errno)));
  try {
    fill(descriptor);
    if (close(std::exchange(descriptor, -1)) != 0) throw std::runtime_error(std::strerror(errno));
  } catch (const std::runtime_error& error) {
    if (descriptor >= 0) close(descriptor);
    if (!piped) unlink(path.c_str());
    throw Refusal(fmt::format("cannot write {}: {}", path, error.what()));
  }
  return piped ? "standard output" : path;
}

}  // namespace ncclguard::cli
