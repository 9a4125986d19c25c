#include <fmt/format.h>

#include <filesystem>
#include <thread>

#include "cli/notifier.h"
#include "cli/screen.h"
#include "dossier/copies.h"
#include "dossier/folders.h"
#include "dossier/liveness.h"
#include "ncclguard/settings.h"

namespace ncclguard::cli {
namespace {

using dossier::Attempt;
using Attempts = std::vector<const Attempt*>;
using Clock = std::chrono::steady_clock;

std::chrono::nanoseconds interval_of(const Arguments& arguments) {
  const std::string text = arguments.get("interval", "2");
  const uint64_t interval = settings::parse_scaled(settings::trim(text), dossier::kSecond).value_or(0);
  if (interval == 0) throw Refusal(fmt::format("--interval takes a number of seconds above 0, not '{}'", text));
  return std::chrono::nanoseconds(interval);
}

void check_paths(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    std::error_code error;
    if (path == "-")
      throw Refusal("watch reads again and again, so it needs a folder or a file; `status -` reads standard input");
    if (dossier::answers(path) && !std::filesystem::exists(path, error))
      throw Refusal(fmt::format("nothing to watch: {} does not exist", path));
  }
}

// torchrun starts a failed job's workers again, which takes a while.
bool may_be_restarted(const report::Status& status) {
  return status.report.verdict.kind != diagnosis::Kind::kNone &&
         std::ranges::any_of(status.report.attempt().processes, [](const dossier::Process* it) {
           return it->self.restart_count >= 0 && dossier::parent_runs_here(*it);
         });
}

// A script may first check that there is a GPU, and only then start the job.
bool may_precede_the_job(const report::Status& status) {
  constexpr uint64_t kMostKernels = 8;
  constexpr dossier::WallTime kLongestPause = 60 * dossier::kSecond;
  const Attempt& attempt = status.report.attempt();
  return status.time - attempt.last_seen < kLongestPause &&
         std::ranges::all_of(attempt.processes, [](const dossier::Process* it) {
           return it->communicators.empty() && it->coverage.kernels <= kMostKernels && diagnosis::exited_well(*it) &&
                  dossier::parent_runs_here(*it);
         });
}

class Watch {
 public:
  explicit Watch(const Arguments& arguments)
      : arguments_(arguments), symbolizer_(checked_sysroot(arguments)), notifier_(arguments) {}

  // The exit status, once the job has ended.
  std::optional<int> look() {
    const dossier::WallTime now = wall_time_now();
    const dossier::Dossier dossier = dossier::load(dossier::with_fallbacks(arguments_.operands));
    const Attempts attempts = own_attempts(dossier, now);
    if (attempts.empty()) return wait_for_job(dossier);
    const Attempt& attempt = present_attempt(attempts, now);
    notifier_.tell_of_others(dossier, attempts, attempt, symbolizer_);
    const diagnosis::Diagnosis found = diagnosis::diagnose({attempt, symbolizer_});
    const report::Report report(dossier, found);
    const report::Status status(report, now);
    screen_.show(status);
    notifier_.tell(status, !status.is_alive());
    if (status.is_alive() || may_be_restarted(status)) return std::nullopt;
    if (attempt.last_seen >= began_ && may_precede_the_job(status)) {
      followed_.reset();
      return std::nullopt;
    }
    if (report.verdict.kind != diagnosis::Kind::kNone || !status.stragglers.empty()) print("\n" + render_text(report));
    return diagnosis::status(found);
  }

 private:
  // It stays with the job that it first found, whatever others start beside it. An unnamed job's name can change while
  // its ranks arrive, so it is known by one of its processes.
  Attempts own_attempts(const dossier::Dossier& dossier, dossier::WallTime now) {
    Attempts attempts;
    for (const Attempt& attempt : dossier.attempts) {
      if (followed_ || !arguments_.has("job") || attempt.job == arguments_.get("job")) attempts.push_back(&attempt);
    }
    // The default folder nearly always holds jobs that are over, and that nobody means to watch.
    if (!followed_ && arguments_.operands.empty() && !arguments_.has("job"))
      std::erase_if(attempts,
                    [&](const Attempt* it) { return it->last_seen < began_ && !diagnosis::is_alive(*it, now); });
    if (attempts.empty()) return attempts;
    if (!followed_) followed_ = identity(*present_attempt(attempts, now).processes.front());
    const auto is_followed = [&](const dossier::Process* it) { return identity(*it) == *followed_; };
    const auto first = std::ranges::find_if(attempts, [&](const Attempt* it) {
      return std::ranges::any_of(it->processes, is_followed) || std::ranges::any_of(it->bystanders, is_followed);
    });
    if (first == attempts.end()) return {};
    const Attempt& oldest = **first;
    std::erase_if(attempts, [&](const Attempt* it) { return it < &oldest || it->job_index != oldest.job_index; });
    last_read_ = Clock::now();
    return attempts;
  }

  // A file server may be away for a while.
  std::optional<int> wait_for_job(const dossier::Dossier& dossier) {
    constexpr auto kLongestOutage = std::chrono::minutes(2);
    const std::string cause =
        dossier.gaps.empty() ? "" : fmt::format(" ({}: {})", dossier.gaps.front().path, dossier.gaps.front().cause);
    if (followed_ && Clock::now() - last_read_ > kLongestOutage)
      throw Refusal("the job's dossiers can no longer be read" + cause);
    screen_.say(followed_               ? "the job's dossiers cannot be read" + cause
                : arguments_.has("job") ? fmt::format("waiting for job '{}' to start", arguments_.get("job"))
                                        : "waiting for a job to start" + cause);
    return std::nullopt;
  }

  const Arguments& arguments_;
  symbols::Symbolizer symbolizer_;
  Notifier notifier_;
  Screen screen_;
  std::optional<dossier::Identity> followed_;
  Clock::time_point last_read_;
  dossier::WallTime began_ = wall_time_now();
};

int watch_job(const Arguments& arguments) {
  const std::chrono::nanoseconds interval = interval_of(arguments);
  check_paths(arguments.operands);
  for (Watch watch(arguments);;) {
    const Clock::time_point began = Clock::now();
    if (const std::optional<int> status = watch.look()) return *status;
    std::this_thread::sleep_for(rest_after(Clock::now() - began, interval, 2));
  }
}

}  // namespace

Verb watch_verb() {
  return {.name = "watch",
          .summary = "Repeat `status` until the job ends, and pass on its verdicts and metrics",
          .flags = with_live_flags(
              with_notifier_flags({{"interval", "SECONDS", "The time between two looks; by default 2."}})),
          .operands = "PATH",
          .operands_help = "Dossier folders or job logs. By default the folder that the shim uses.",
          .run = watch_job};
}

}  // namespace ncclguard::cli
