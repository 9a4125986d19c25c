#include "cli/verdict_hook.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "cli/launch.h"
#include "cli/verb.h"
#include "ncclguard/fnv1a.h"

namespace ncclguard::cli {
namespace {

constexpr auto kSettlingTime = std::chrono::seconds(1);
constexpr auto kLongestRun = std::chrono::seconds(60);
constexpr auto kLookAgain = std::chrono::milliseconds(10);

// A file, unlike a pipe, does not mind a program that reads none of it.
[[noreturn]] void become_hook(const std::string& program, const std::string& input) {
  setpgid(0, 0);
  const int file = memfd_create("report.json", MFD_CLOEXEC);
  if (pwrite(file, input.data(), input.size(), 0) == std::ssize(input) && dup2(file, STDIN_FILENO) >= 0) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::signal(SIGTTOU, SIG_IGN);  // its group is not the terminal's
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execlp(program.c_str(), program.c_str(), nullptr);
  }
  warn(fmt::format("cannot run {}: {}", program, std::strerror(errno)));
  _exit(EXIT_FAILURE);
}

}  // namespace

VerdictHook::VerdictHook(std::string program) : program_(std::move(program)) {
  if (!is_program(program_))
    throw Refusal(
        fmt::format("--on-verdict: '{}' is not a program that can be run here; it takes no arguments", program_));
}

void VerdictHook::tell(const report::Report& report, bool is_final) {
  const Told now{report.attempt().started, fnv1a(signature(report.verdict))};
  auto& [seen, since] = first_seen_[now.attempt];
  if (std::exchange(seen, now.verdict) != now.verdict) since = Clock::now();
  if (!is_final && Clock::now() - since < kSettlingTime) return;
  // A job that has recovered may hang in the same way again, and that is news.
  if (report.verdict.kind == diagnosis::Kind::kNone) {
    for (Told& told : memory_->told) told = told.attempt == now.attempt && !is_final ? Told() : told;
    return;
  }
  const auto is_same = [&](const Told& it) { return it.attempt == now.attempt && it.verdict == now.verdict; };
  if (std::ranges::any_of(memory_->told, is_same)) return;
  memory_->told.at(memory_->count++ % memory_->told.size()) = now;
  run(report::render_json(report));
}

void VerdictHook::run(const std::string& input) const {
  const pid_t child = fork_dependent(SIGKILL);
  if (child == 0) become_hook(program_, input);
  int status = 0;
  for (const auto deadline = Clock::now() + kLongestRun; waitpid(child, &status, WNOHANG) == 0;) {
    std::this_thread::sleep_for(kLookAgain);
    if (Clock::now() < deadline) continue;
    kill(-child, SIGKILL);
    waitpid(child, nullptr, 0);
    return warn(fmt::format("{} ran for over {} s and was killed", program_, kLongestRun.count()));
  }
  if (status != 0) warn(fmt::format("{} {}", program_, end_phrase(status)));
}

}  // namespace ncclguard::cli
