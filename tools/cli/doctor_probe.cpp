#include "cli/doctor_probe.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include "analysis/facts.h"
#include "analysis/process_end.h"
#include "cli/launch.h"
#include "cli/verb.h"

namespace ncclguard::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The user's handler may drain the node, and must not run for a planted fault. NCCL_COMM_ID would join another job.
void clear_settings() {
  std::vector<std::string> names{"NCCL_COMM_ID"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("NCCLGUARD_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

// In a Python environment the job's NCCL is pip's, which is off the loader's path.
void offer_nccl_from_pip() {
  std::error_code ignored;
  for (const auto& python : std::filesystem::directory_iterator(library_folder(), ignored)) {
    for (const char* packages : {"site-packages", "dist-packages"}) {
      const std::filesystem::path folder = python.path() / packages / "nvidia/nccl/lib";
      if (std::filesystem::is_directory(folder, ignored)) append_to("LD_LIBRARY_PATH", folder);
    }
  }
}

void redirect(int descriptor, const std::string& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0 || dup2(file, descriptor) < 0) _exit(EXIT_FAILURE);
}

pid_t start(const std::vector<std::string>& command, const std::string& folder) {
  setenv("NCCLGUARD_DIR", (folder + "/dossier").c_str(), 1);
  const pid_t child = fork();
  if (child < 0) throw Refusal(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  redirect(STDOUT_FILENO, folder + "/stdout");
  redirect(STDERR_FILENO, folder + "/stderr");
  become(command);
}

// Never blocks: a process that is stuck in the driver outlives even SIGKILL.
std::optional<int> wait_for(pid_t child, std::chrono::seconds limit) {
  constexpr std::chrono::milliseconds kPause(20);
  for (const Clock::time_point deadline = Clock::now() + limit; Clock::now() < deadline;) {
    if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
    std::this_thread::sleep_for(kPause);
  }
  return std::nullopt;
}

std::string read_text(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// The probe's last line says why it gave up. Where it never started, the loader's does.
std::string failure_of(int status, const std::string& folder) {
  if (status == 0) return {};
  if (WIFSIGNALED(status)) return "died by " + diagnosis::signal_name(WTERMSIG(status));
  const std::string text = read_text(folder + (WEXITSTATUS(status) == EXIT_FAILURE ? "/stdout" : "/stderr"));
  const std::vector<std::string_view> lines = diagnosis::split(text, '\n');
  return lines.empty() ? fmt::format("exited with status {}", WEXITSTATUS(status)) : std::string(lines.back());
}

}  // namespace

ProbeRunner::ProbeRunner(bool simulated, std::chrono::seconds limit)
    : program_(companion("probe", simulated)), limit_(limit) {
  clear_settings();
  offer_nccl_from_pip();
  preload_shim();
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const char* temporary = std::getenv("TMPDIR");
  folder_ = fmt::format("{}/ncclguard-doctor-XXXXXX", temporary != nullptr && *temporary != '\0' ? temporary : "/tmp");
  if (mkdtemp(folder_.data()) == nullptr) {
    throw Refusal(fmt::format("cannot make {}: {}; set TMPDIR", folder_, std::strerror(errno)));
  }
}

ProbeRunner::~ProbeRunner() {
  std::error_code ignored;
  if (!keep_) std::filesystem::remove_all(folder_, ignored);
}

const std::string& ProbeRunner::keep_files() {
  keep_ = true;
  return folder_;
}

ProbeRun ProbeRunner::run(const std::vector<std::string>& arguments) {
  const std::string folder = fmt::format("{}/{}", folder_, fmt::join(arguments, "-"));
  std::filesystem::create_directory(folder);
  std::vector<std::string> command{program_};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const pid_t child = start(command, folder);

  ProbeRun result;
  if (const std::optional<int> status = wait_for(child, limit_)) {
    result.failure = failure_of(*status, folder);
  } else {
    constexpr std::chrono::seconds kTimeToDie(5);
    kill(child, SIGKILL);
    wait_for(child, kTimeToDie);
    result.timed_out = true;
    result.failure = fmt::format("no answer within {} s", limit_.count());
  }
  result.output = read_text(folder + "/stdout");
  result.dossier = dossier::load({folder + "/dossier"});
  return result;
}

}  // namespace ncclguard::cli
