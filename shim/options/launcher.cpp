#include "options/launcher.h"

#include <algorithm>

#include "ncclguard/settings.h"
#include "options/environment.h"
#include "safe/files.h"
#include "safe/writer.h"

namespace ncclguard::options {
namespace {

struct Scheme {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* proof;  // must be set too
};

// Launchers nest, and the outer one's variables leak through the inner, so the innermost comes first.
constexpr Scheme kSchemes[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "PMI_SIZE"},
    // Kubeflow gives these to a whole pod, in which mpirun may start several ranks.
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "RANK"},
    // A batch script has SLURM_PROCID=0 too, but no step.
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_ID"},
    {"JOB_COMPLETION_INDEX", "WORLD_SIZE", "LOCAL_RANK", "JOB_COMPLETION_INDEX"},
};

int32_t number(const char* name) {
  const settings::Value value = settings::parse_whole(variable(name), INT32_MAX);
  return value ? static_cast<int32_t>(*value) : -1;
}

bool disagree(int32_t one, int32_t other) { return one >= 0 && other >= 0 && one != other; }

// Lightning and its like start their own workers, and give them LOCAL_RANK and WORLD_SIZE but no RANK.
bool contradicted(const Launcher& found) {
  return disagree(found.world_size, number("WORLD_SIZE")) || disagree(found.local_rank, number("LOCAL_RANK"));
}

// Every Ray cluster numbers its jobs from 1, so the start of the cluster's id goes into the label.
std::string_view ray_job() {
  constexpr std::string_view kNoJobYet = "ffffffff";
  constexpr std::string_view kFlag = "--cluster-id=";
  constexpr size_t kDigits = 8;
  const std::string_view job = variable("RAY_JOB_ID");
  if (job.empty() || job == kNoJobYet) return "";
  static char arguments[16 << 10];
  static constinit safe::Buffer<64> text;
  text.clear() << "/proc/" << number("RAY_RAYLET_PID") << "/cmdline";
  const std::string_view raylet = safe::read_file(text.c_str(), arguments);
  const size_t flag = raylet.find(kFlag);
  if (flag == std::string_view::npos || raylet.size() - flag < kFlag.size() + kDigits) return job;
  return (text.clear() << job << '-' << std::string_view(raylet.data() + flag + kFlag.size(), kDigits)).view();
}

// Empty unless `text` ends with that.
std::string_view before(std::string_view text, std::string_view ending) {
  return {text.data(), text.ends_with(ending) ? text.size() - ending.size() : 0};
}

// Kubernetes has no variable for a job's name. An indexed Job's pod is JOB-INDEX, and a PyTorchJob's first
// JOB-master-0.
std::string_view kubernetes_job() {
  if (variable("KUBERNETES_SERVICE_HOST").empty()) return "";
  if (const std::string_view given = variable("JOB_NAME"); !given.empty()) return given;
  const std::string_view index = variable("JOB_COMPLETION_INDEX");
  return index.empty() ? before(variable("MASTER_ADDR"), "-master-0")
                       : before(before(variable("HOSTNAME"), index), "-");
}

std::string_view first_id(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string_view id = variable(name);
    if (!id.empty() && id != "none") return id;
  }
  return "";
}

// The scheduler's id comes first here: it is the one that people know the job by.
std::string_view read_job() {
  std::string_view job = first_id({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID"});
  if (job.empty()) job = ray_job();
  if (job.empty()) job = first_id({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
  return job.empty() ? kubernetes_job() : job;
}

// A requeue starts torchrun's count anew, so each tells of attempts that the other does not.
int32_t read_restart_count() {
  const int64_t restarts = number("TORCHELASTIC_RESTART_COUNT");
  const int64_t requeues = number("SLURM_RESTART_COUNT");
  return static_cast<int32_t>(std::min<int64_t>(std::max({restarts, requeues, restarts + requeues}), INT32_MAX));
}

}  // namespace

Launcher read_ranks(bool spawned_worker) {
  // Ray gives no rank. Its workers inherit that of whatever started their node, so only the program's own counts.
  const bool in_ray = number("RAY_RAYLET_PID") >= 0;
  for (const Scheme& scheme : kSchemes) {
    if (in_ray && std::string_view(scheme.rank) != "RANK") continue;
    const Launcher found{number(scheme.rank), number(scheme.world_size), number(scheme.local_rank)};
    if (found.rank < 0 || variable(scheme.proof).empty()) continue;
    const bool out_of_range = found.world_size >= 0 && found.rank >= found.world_size;
    const bool parents = spawned_worker && inherited(scheme.rank);
    const bool overruled = variable("RANK").empty() && contradicted(found);
    const bool pod_of_many = std::string_view(scheme.rank) == "JOB_COMPLETION_INDEX" && found.local_rank >= 0;
    if (out_of_range || parents || overruled || pod_of_many) break;
    return found;
  }
  return {};
}

Launcher read_launcher(bool spawned_worker) {
  Launcher launcher = read_ranks(spawned_worker);
  launcher.job = read_job();
  launcher.restart_count = read_restart_count();
  return launcher;
}

}  // namespace ncclguard::options
