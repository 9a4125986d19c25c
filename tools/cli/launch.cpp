#include "cli/launch.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "analysis/facts.h"
#include "cli/verb.h"
#include "dossier/liveness.h"
#include "report/printable.h"

namespace ncclguard::cli {
namespace {

constexpr const char* kShimName = "libncclguard.so";
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

}  // namespace

std::string library_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
}

std::string companion(const std::string& name, bool simulated) {
  std::string path = fmt::format("{}/ncclguard/{}/{}", library_folder(), simulated ? "sim" : "gpu", name);
  if (access(path.c_str(), X_OK) != 0) {
    throw Refusal(
        fmt::format("cannot run {}: {}; in a checkout, `make companions` builds it", path, std::strerror(errno)));
  }
  return path;
}

void append_to(const char* variable, const std::string& item) {
  const char* old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != '\0' ? old + (":" + item) : item).c_str(), 1);
}

std::string shim_path() {
  std::string path = library_folder() + "/" + kShimName;
  if (access(path.c_str(), R_OK) != 0)
    throw Refusal(fmt::format("cannot find the shim at {}: {}", path, std::strerror(errno)));
  return path;
}

void preload_shim() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  if (preloaded != nullptr && std::strstr(preloaded, kShimName) != nullptr) return;
  const std::string path = shim_path();
  if (path.find(':') != std::string::npos)
    throw Refusal("the loader cannot preload a path with a colon in it: " + path);
  // LD_PRELOAD splits at spaces too, and LD_LIBRARY_PATH does not.
  const bool has_space = path.find(' ') != std::string::npos;
  if (has_space) append_to("LD_LIBRARY_PATH", library_folder());
  append_to("LD_PRELOAD", has_space ? kShimName : path);
}

std::string run_id(pid_t pid) {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot, '-');
  return fmt::format("{}:{}:{}", pid, dossier::start_ticks_of(static_cast<uint32_t>(pid)), boot);
}

bool is_program(const std::string& name) {
  const auto can_run = [](const std::filesystem::path& program) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(program, ignored) && access(program.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return can_run(name);
  const char* search = std::getenv("PATH");
  return std::ranges::any_of(diagnosis::split(search != nullptr ? search : "/bin:/usr/bin", ':'),
                             [&](std::string_view folder) { return can_run(std::filesystem::path(folder) / name); });
}

void become(const std::vector<std::string>& command) {
  const char* outer = std::getenv(format::kRunVariable);
  setenv(format::kRunVariable, (run_id(getpid()) + (outer != nullptr ? std::string(" ") + outer : "")).c_str(), 1);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  const int error = errno;
  fmt::print(stderr, "ncclguard: cannot run {}: {}\n", report::printable(command.front()), std::strerror(error));
  _exit(error == ENOENT ? kNotFound : kCannotRun);
}

}  // namespace ncclguard::cli
