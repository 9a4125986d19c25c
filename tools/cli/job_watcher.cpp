#include "cli/job_watcher.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>
#include <utility>

#include "cli/launch.h"
#include "cli/outcome.h"
#include "dossier/family.h"
#include "dossier/liveness.h"

namespace ncclguard::cli {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr seconds kInterval{2};
constexpr int kRestPerWork = 20;    // every node of a job may be reading all its ranks' files
constexpr seconds kWritingTime{3};  // a hang must have been confirmed for this long, in which the shims write
constexpr seconds kLongestWriting{30};
constexpr seconds kTimeToEnd{30};
constexpr int kNiceness = 10;

// A shim writes its files within moments of recording a stall, unless its disk is slow or full.
bool has_written_its_dossier(const dossier::Process* process) {
  std::error_code error;
  return diagnosis::open_incident(*process, format::IncidentKind::kStall) == nullptr ||
         exists(std::filesystem::path(process->path).replace_filename(format::kSummaryFile), error);
}

// A shell passes no signal on to its children, so the job's processes on this node get their own.
void end_job(const Ended& command, const dossier::Attempt& attempt) {
  std::map<pid_t, std::string> started{{command.pid, dossier::start_ticks_of(static_cast<uint32_t>(command.pid))}};
  for (const dossier::Process* process : attempt.processes) {
    if (process->live && dossier::stems_from(*process, command.run))
      started[static_cast<pid_t>(process->self.pid)] = std::to_string(process->self.start_ticks);
  }
  const auto signal_all = [&](int signal) {
    std::erase_if(started, [](const auto& it) {
      return it.second.empty() || dossier::start_ticks_of(static_cast<uint32_t>(it.first)) != it.second;
    });
    // The command goes first, or a launcher would take its workers' end for a failure and start them again.
    if (started.contains(command.pid)) kill(command.pid, signal);
    for (const auto& [pid, ticks] : started) {
      if (pid != command.pid) kill(pid, signal);
    }
    return !started.empty();
  };
  signal_all(SIGTERM);
  for (const auto deadline = Clock::now() + kTimeToEnd; signal_all(0) && Clock::now() < deadline;)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  signal_all(SIGKILL);
}

bool is_closed_within(int descriptor, std::chrono::nanoseconds time) {
  pollfd closed{descriptor, POLLIN};
  return poll(&closed, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(time).count())) > 0;
}

}  // namespace

int JobWatcher::start(const Ended& command) {
  if (!notifier_.is_wanted() && !ends_hangs_) return -1;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  child_ = fork_dependent(SIGKILL);
  if (child_ != 0) {
    close(ends[0]);
    return pipe_ = ends[1];
  }
  close_all_but({STDERR_FILENO, ends[0]});
  std::ignore = nice(kNiceness);
  try {
    watch(command, ends[0]);
  } catch (const std::exception& error) {
    warn(fmt::format("the job is no longer watched: {}", error.what()));
  }
  _exit(EXIT_SUCCESS);
}

void JobWatcher::stop() {
  if (child_ == 0) return;
  close(pipe_);
  if (!wait_unless_asked_to_end(child_)) kill(child_, SIGKILL);
}

void JobWatcher::watch(const Ended& command, int stop_signal) {
  symbols::Symbolizer symbolizer(library_folder());
  constexpr Clock::time_point kNotHung = Clock::time_point::max();
  Clock::time_point hung_since = kNotHung;
  bool has_warned = false;
  for (std::chrono::nanoseconds rest = kInterval; !is_closed_within(stop_signal, rest);) {
    const Clock::time_point began = Clock::now();
    const dossier::WallTime now = wall_time_now();
    const OwnRuns own = read_own_runs(command);
    rest = rest_after(Clock::now() - began, kInterval, kRestPerWork);
    const std::vector<const dossier::Attempt*> attempts = own.with_gpu_use();
    if (attempts.empty()) continue;
    const dossier::Attempt& attempt = present_attempt(attempts, now);
    notifier_.tell_of_others(own.dossier, attempts, attempt, symbolizer);
    const diagnosis::Diagnosis found = diagnosis::diagnose({attempt, symbolizer});
    const report::Report report(own.dossier, found);
    const report::Status status(report, now);
    notifier_.tell(status, false);

    const bool is_blind = !attempt.missing_ranks.empty() && found.verdict.kind != diagnosis::Kind::kNone;
    if (ends_hangs_ && is_blind && status.condition == report::Condition::kWaiting &&
        !std::exchange(has_warned, true)) {
      warn(fmt::format(
          "the job may hang, but is not ended: nothing is known here of {}. Give all nodes one NCCLGUARD_DIR",
          report::ranks_phrase(attempt.missing_ranks)));
    }
    hung_since = status.condition == report::Condition::kHung ? std::min(hung_since, began) : kNotHung;
    if (!ends_hangs_ || hung_since == kNotHung) continue;
    const bool is_written = std::ranges::all_of(attempt.processes, has_written_its_dossier);
    // A hook may have run for long, and the job have moved on meanwhile.
    const bool is_fresh = wall_time_now() - now < rest.count() + std::chrono::nanoseconds(kInterval).count();
    if (!is_fresh || began - hung_since < (is_written ? kWritingTime : kLongestWriting)) continue;
    warn(fmt::format("ending {}", status_headline(status)));
    *has_ended_the_job_ = true;
    return end_job(command, attempt);
  }
}

}  // namespace ncclguard::cli
