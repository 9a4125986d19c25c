#include "cli/launch.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "cli/reading.h"
#include "dossier/folders.h"
#include "dossier/liveness.h"
#include "report/printable.h"

namespace ncclguard::cli {
namespace {

constexpr const char* kShimName = "libncclguard.so";
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

sigset_t signals_to_pass_on() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGCHLD})
    sigaddset(&signals, each);
  return signals;
}

bool is_since(const dossier::Process& process, const Ended& ended) {
  return dossier::is_local(process) && process.self.started >= ended.started;
}

// A signal that the crashing thread blocks, or has no stack for, ends a process before the shim can record it.
void fill_in_signal(dossier::Dossier& dossier, const Ended& ended) {
  if (!WIFSIGNALED(ended.wait_status) || WTERMSIG(ended.wait_status) == SIGKILL) return;
  for (dossier::Process& process : dossier.processes) {
    format::Process& self = process.self;
    if (!is_since(process, ended) || self.pid != static_cast<uint32_t>(ended.pid)) continue;
    if (self.ending != format::Ending::kNone) continue;
    self.ended = process.last_seen();
    self.ending = format::Ending::kSignaled;
    self.status = WTERMSIG(ended.wait_status);
  }
}

std::optional<Outcome> outcome_in(const std::vector<std::string>& folders, const Ended& ended, bool only_offspring) {
  dossier::Dossier dossier = dossier::load(folders);
  fill_in_signal(dossier, ended);
  std::vector<const dossier::Attempt*> since;
  std::vector<const dossier::Attempt*> offspring;
  for (const dossier::Attempt& attempt : dossier.attempts) {
    bool is_new = false;
    bool is_own = false;
    for (const dossier::Process* process : attempt.processes) {
      const format::Process& self = process->self;
      if (!is_since(*process, ended)) continue;
      is_new = true;
      is_own |= self.pid == static_cast<uint32_t>(ended.pid) || self.parent_pid == static_cast<uint32_t>(ended.pid);
    }
    if (is_new) since.push_back(&attempt);
    if (is_own) offspring.push_back(&attempt);
  }
  if (offspring.empty() && (only_offspring || since.empty())) return std::nullopt;
  symbols::Symbolizer symbolizer(library_folder());
  const diagnosis::Diagnosis found = diagnose_newest(offspring.empty() ? since : offspring, symbolizer);
  return Outcome{found.verdict.kind, report::render_text({dossier, found, symbolizer})};
}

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

void become(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  const int error = errno;
  fmt::print(stderr, "ncclguard: cannot run {}: {}\n", report::printable(command.front()), std::strerror(error));
  _exit(error == ENOENT ? kNotFound : kCannotRun);
}

Ended supervise(const std::vector<std::string>& command) {
  const sigset_t signals = signals_to_pass_on();
  sigset_t before;
  sigprocmask(SIG_BLOCK, &signals, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  Ended ended{.started = static_cast<format::Nanos>(std::chrono::steady_clock::now().time_since_epoch().count())};
  ended.pid = fork();
  if (ended.pid < 0) throw Refusal(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (ended.pid == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    become(command);
  }
  while (waitpid(ended.pid, &ended.wait_status, WNOHANG) == 0) {
    siginfo_t sent{};
    // A terminal's signals reach the whole process group, and must not arrive twice.
    if (sigwaitinfo(&signals, &sent) > 0 && sent.si_signo != SIGCHLD && sent.si_code != SI_KERNEL)
      kill(ended.pid, sent.si_signo);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return ended;
}

std::optional<Outcome> outcome_of(const Ended& ended) {
  std::optional<Outcome> outcome = outcome_in(dossier::default_folders(), ended, false);
  // Every job of this user's on the node shares those, whatever its own folder.
  return outcome ? outcome : outcome_in(dossier::fallback_folders(), ended, true);
}

}  // namespace ncclguard::cli
