#include "diagnosis/health/repeat_gpus.h"

#include <algorithm>

namespace ncclguard::diagnosis {
namespace {

bool a_gpu_could_cause(Kind kind) {
  return kind == Kind::kDeviceFault || kind == Kind::kHardware || kind == Kind::kBufferCorruption ||
         kind == Kind::kNonfiniteInput;
}

std::string uuid_of(const Place& place) {
  const format::Context* gpu = gpu_of(place);
  return gpu != nullptr ? dossier::gpu_uuid(*gpu) : std::string();
}

}  // namespace

void RepeatGpus::add(const dossier::Attempt& attempt, const Finding& verdict) {
  if (!a_gpu_could_cause(verdict.kind) || verdict.where.empty()) return;
  const std::string uuid = uuid_of(verdict.where.front());
  // What strikes several GPUs at once is the code.
  const auto elsewhere = [&uuid](const Place& place) { return uuid_of(place) != uuid; };
  if (uuid.empty() || std::any_of(verdict.where.begin(), verdict.where.end(), elsewhere)) return;
  Record& record = by_uuid_[uuid];
  record.node = verdict.where.front().process->node();
  record.signatures.insert(signature(verdict));
  if (attempt.job.empty()) {
    ++record.unlabelled_jobs;
  } else {
    record.jobs.insert(attempt.job);
  }
}

std::vector<RepeatGpu> RepeatGpus::suspects() const {
  std::vector<RepeatGpu> found;
  for (const auto& [uuid, record] : by_uuid_) {
    const size_t jobs = record.jobs.size() + record.unlabelled_jobs;
    if (jobs > 1 && record.signatures.size() > 1) found.push_back({uuid, record.node, jobs, record.signatures.size()});
  }
  return found;
}

}  // namespace ncclguard::diagnosis
