#include "cli/reading.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "analysis/activity.h"
#include "cli/launch.h"
#include "dossier/folders.h"

namespace ncclguard::cli {
namespace {

using dossier::Attempt;

void show_progress(size_t done, size_t total) {
  constexpr size_t kFewest = 256;  // fewer are read in a blink
  constexpr size_t kWidth = 40;
  constexpr size_t kSteps = 100;
  if (total < kFewest || (done * kSteps / total == (done - 1) * kSteps / total)) return;
  const std::string bar =
      fmt::format("reading [{:<{}}] {} of {}", std::string(done * kWidth / total, '#'), kWidth, done, total);
  fmt::print(stderr, "\r{}\r", done == total ? std::string(bar.size(), ' ') : bar);
}

// Such as a script that only asked whether there is a GPU.
bool did_nothing(const Attempt& attempt) {
  return std::all_of(attempt.processes.begin(), attempt.processes.end(), [](const dossier::Process* process) {
    return process->communicators.empty() && process->incidents.empty() && process->coverage.kernels == 0 &&
           process->cuda_errors.empty() && process->annotations.empty() && process->self.status == 0 &&
           process->self.ending == format::Ending::kExited;
  });
}

Flag sysroot_flag() {
  return {"sysroot", "FOLDER", "Where to look first for the job's programs, libraries and sources."};
}

}  // namespace

std::vector<Flag> with_reading_flags(std::vector<Flag> own) {
  own.push_back({"job", "JOB", "The job, as `ncclguard list` names it. By default the newest."});
  own.push_back({"attempt", "N", "The job's attempt, from 1. By default its latest that failed, else its latest."});
  own.push_back(sysroot_flag());
  return own;
}

std::vector<Flag> with_live_flags(std::vector<Flag> own) {
  own.push_back({"job", "JOB", "The job, as `ncclguard list` names it. By default the newest that runs."});
  own.push_back(sysroot_flag());
  return own;
}

std::string checked_sysroot(const Arguments& arguments) {
  std::error_code error;
  std::string sysroot = arguments.get("sysroot");
  if (!sysroot.empty() && !std::filesystem::is_directory(sysroot, error))
    throw Refusal("--sysroot: " + sysroot + " is not a folder");
  return sysroot.empty() ? library_folder() : sysroot;
}

dossier::WallTime wall_time_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Flag text_or_json_flag() { return {"format", "FORMAT", "How to print it; by default as text.", {"text", "json"}}; }

void warn_of_gaps(const dossier::Dossier& dossier) {
  for (const dossier::Gap& gap : dossier.gaps) warn(fmt::format("cannot read {}: {}", gap.path, gap.cause));
}

dossier::Dossier read_dossier(const std::vector<std::string>& paths) {
  const std::vector<std::string> sources = dossier::with_fallbacks(paths);
  dossier::Dossier read = dossier::load(sources, isatty(STDERR_FILENO) != 0 ? show_progress : dossier::Progress());
  for (const std::string& path : paths.empty() ? std::vector{dossier::chosen_folder()} : paths) {
    if (std::ranges::count(sources, path) == 0 && !dossier::answers(path))
      read.gaps.push_back({path, "it does not answer"});
  }
  if (!read.attempts.empty()) return read;
  if (read.gaps.empty()) throw Refusal("no dossier folder is set: name one, or set NCCLGUARD_DIR");
  const dossier::Gap& first = read.gaps.front();
  const std::string more =
      read.gaps.size() > 1 ? fmt::format(" (and {} more that cannot be read)", read.gaps.size() - 1) : "";
  throw Refusal(
      fmt::format("nothing to read: {}: {}{}{}", first.path, first.cause, more,
                  paths.empty() ? "; run a job under `ncclguard run` first, or name its dossier folder" : ""));
}

std::vector<const Attempt*> chosen_attempts(const dossier::Dossier& dossier, const Arguments& arguments) {
  std::vector<const Attempt*> chosen;
  for (const Attempt& attempt : dossier.attempts) {
    if (!arguments.has("job") || attempt.job == arguments.get("job")) chosen.push_back(&attempt);
  }
  if (chosen.empty()) {
    throw Refusal(fmt::format("no job '{}' here; the newest is '{}', and `ncclguard list` names all",
                              arguments.get("job"), dossier.attempts.back().job));
  }
  if (!arguments.has("attempt")) return chosen;
  const int number = arguments.number("attempt", 0);
  const Attempt& newest = *chosen.back();
  std::erase_if(chosen,
                [&](const Attempt* each) { return each->job_index != newest.job_index || each->number != number; });
  if (chosen.empty())
    throw Refusal(fmt::format("job '{}' has no attempt {}; its latest is {}", newest.job, number, newest.number));
  return chosen;
}

const Attempt& present_attempt(const std::vector<const Attempt*>& attempts, dossier::WallTime now) {
  const auto worth = [&](const Attempt* it) {
    return std::tuple(diagnosis::is_alive(*it, now), !did_nothing(*it), it->started);
  };
  return *std::ranges::max(attempts, {}, worth);
}

diagnosis::Diagnosis diagnose_newest(const std::vector<const Attempt*>& attempts, symbols::Symbolizer& symbolizer,
                                     bool of_any_job) {
  auto newest =
      std::find_if(attempts.rbegin(), attempts.rend(), [](const Attempt* each) { return !did_nothing(*each); });
  if (newest == attempts.rend()) newest = attempts.rbegin();
  std::optional<diagnosis::Diagnosis> latest;
  for (auto each = newest; each != attempts.rend(); ++each) {
    if (!of_any_job && (*each)->job_index != (*newest)->job_index) continue;
    diagnosis::Diagnosis found = diagnosis::diagnose({**each, symbolizer});
    if (found.verdict.kind != diagnosis::Kind::kNone) return found;
    if (!latest) latest = std::move(found);
  }
  return std::move(latest).value();
}

Reading::Reading(const Arguments& arguments)
    : symbolizer(checked_sysroot(arguments)),
      dossier(read_dossier(arguments.operands)),
      diagnosis(diagnose_newest(chosen_attempts(dossier, arguments), symbolizer)) {}

}  // namespace ncclguard::cli
