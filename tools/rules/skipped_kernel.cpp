// A kernel that the driver refused to run, in a job that went on without its output.
#include "rules/rules.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

std::vector<format::CudaError> refusals(const Job& job, const Process& process) {
  if (process.records_the_host() || job.attempt.processes.size() > kMaxSuspects) return process.cuda_errors;
  std::vector<format::CudaError> errors;
  for (const Launch& launch : process.history().launches) {
    if (launch.kind == LaunchKind::kKernel && has(launch, format::kRefused) && launch.collective == 0 &&
        ranges::count(launch.kernel.grid, 0) == 0) {
      errors.push_back({.time = launch.time,
                        .flags = format::kKernelNotRun,
                        .kernel = launch.name,
                        .site = launch.site,
                        .shape = launch.kernel});
    }
  }
  return errors;
}

}  // namespace

std::vector<SkippedKernel> find_skipped_kernels(const Job& job) {
  std::vector<SkippedKernel> all;
  for (const Process* process : job.attempt.processes) {
    if (fault_time(*process) != 0) continue;
    for (const format::CudaError& error : refusals(job, *process)) {
      if (error.flags != format::kKernelNotRun) continue;
      const Place place = place_of(job.attempt, *process);
      const std::string kernel = symbols::demangle(process->text(error.kernel));
      if (join_alike(all, place, [&](const SkippedKernel& other) { return other.kernel == kernel; }) ||
          all.size() == kMaxSuspects) {
        continue;
      }
      const bool needs_rebuild = vendor::passing_error(error.code).remedy == vendor::Remedy::kRebuild;
      SkippedKernel found{{.confidence = Confidence::kProved,
                           .action = needs_rebuild ? Action::kFixConfig : Action::kFixCode,
                           .when = job.clocks.at(*process, error.time),
                           .where = {place},
                           .kernel = kernel,
                           .site = job.site(*process, error.site)},
                          error};
      if (error.code != 0) found.code = error.code;
      found.identity = kernel + site_key(found.site);
      all.push_back(std::move(found));
    }
  }
  return all;
}

}  // namespace ncclguard::diagnosis
