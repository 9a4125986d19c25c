#include "cli/outcome.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>

#include "cli/reading.h"
#include "dossier/family.h"
#include "dossier/liveness.h"
#include "dossier/recent.h"
#include "dossier/trimming.h"

namespace ncclguard::cli {
namespace {

using Attempts = std::vector<const dossier::Attempt*>;

// Files are dated by a clock that lags a little.
constexpr dossier::WallTime kClockLag = dossier::kSecond / 10;
// Ranks that other commands started may have armed this much earlier, by their hosts' clocks.
constexpr dossier::WallTime kLongestHeadStart = 3600 * dossier::kSecond;

dossier::WallTime wall_time_of(format::Nanos time) {
  const std::chrono::nanoseconds offset =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<dossier::WallTime>(time) + offset.count();
}

// The shim sees neither an exit past the C library nor a signal that the crashing thread blocks.
void fill_in_end(dossier::Dossier& dossier, const Ended& ended) {
  for (dossier::Process& process : dossier.processes) {
    if (process.self.pid == static_cast<uint32_t>(ended.pid) && dossier::is_local(process) &&
        dossier::stems_from(process, ended.run))
      dossier::record_wait_status(process, ended.wait_status);
  }
}

std::string job_folder_of(const dossier::Attempt& attempt) {
  return std::filesystem::path(attempt.processes.front()->path).parent_path().parent_path().filename();
}

// sbatch, qsub and bsub hand the environment on to the job that they submit, which has a number of its own.
bool was_submitted(const dossier::Attempt* attempt) {
  for (const char* variable : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
    if (const char* own = std::getenv(variable))
      return attempt->job != own && attempt->job.find_first_of("0123456789") == 0;
  }
  return false;
}

bool used_no_gpu(const dossier::Attempt* attempt) {
  return std::ranges::all_of(attempt->processes, [](const dossier::Process* process) {
    return dossier::gpu_use(*process) == dossier::GpuUse::kNone;
  });
}

void drop_unless_all(Attempts& attempts, bool (*unwanted)(const dossier::Attempt*)) {
  if (!std::ranges::all_of(attempts, unwanted)) std::erase_if(attempts, unwanted);
}

Attempts own_attempts(const dossier::Dossier& dossier, const Ended& ended) {
  Attempts own;
  for (const dossier::Attempt& attempt : dossier.attempts) {
    if (std::ranges::any_of(attempt.processes, [&](const auto* each) { return dossier::stems_from(*each, ended.run); }))
      own.push_back(&attempt);
  }
  drop_unless_all(own, was_submitted);
  return own;
}

}  // namespace

Attempts OwnRuns::with_gpu_use() const {
  Attempts used = attempts;
  drop_unless_all(used, used_no_gpu);
  return used;
}

OwnRuns read_own_runs(const Ended& command) {
  dossier::Recent recent = dossier::recent_folders(wall_time_of(command.started) - kClockLag);
  for (const std::string& folder : recent.folders) dossier::trim_journal(folder);
  OwnRuns own{dossier::load(recent.folders)};
  own.attempts = own_attempts(own.dossier, command);
  if (std::ranges::any_of(own.attempts, [](const dossier::Attempt* each) { return !each->missing_ranks.empty(); })) {
    std::set<std::string> jobs;
    for (const dossier::Attempt* attempt : own.attempts) jobs.insert(job_folder_of(*attempt));
    recent = dossier::recent_folders(own.attempts.front()->started - kLongestHeadStart, jobs);
    own.dossier = dossier::load(recent.folders);
    own.attempts = own_attempts(own.dossier, command);
  }
  own.dossier.partial = true;
  for (dossier::Attempt& attempt : own.dossier.attempts) {
    if (recent.cut_jobs.contains(job_folder_of(attempt))) attempt.number = 0;
  }
  return own;
}

// A script may run several programs. If it failed, any of them may be why, and those that used a GPU come first. If it
// did not, the crash of one that used none is not the job's.
diagnosis::Diagnosis diagnose_command(OwnRuns& own, const Ended& ended, symbols::Symbolizer& symbolizer) {
  fill_in_end(own.dossier, ended);
  const bool failed = ended.wait_status != 0;
  Attempts attempts = failed ? own.attempts : own.with_gpu_use();
  std::ranges::stable_partition(attempts, used_no_gpu);
  return diagnose_newest(attempts, symbolizer, failed);
}

}  // namespace ncclguard::cli
