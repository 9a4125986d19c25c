#include "diagnosis/health/checklist.h"

#include <fmt/format.h>

#include "diagnosis/health/facts.h"
#include "diagnosis/health/gpu_health.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

struct Names {
  std::string_view key;
  std::string_view label;
};
constexpr std::array<Names, kTopicCount> kNames{{{"nccl", "NCCL"},
                                                 {"cuda", "CUDA"},
                                                 {"pytorch", "PyTorch"},
                                                 {"settings", "settings"},
                                                 {"interfaces", "sockets"},
                                                 {"rdma", "RDMA"},
                                                 {"shm", "/dev/shm"},
                                                 {"memlock", "memlock"},
                                                 {"host_memory", "host mem"},
                                                 {"gpu_memory", "GPU mem"},
                                                 {"gpu_users", "GPU users"},
                                                 {"hardware", "hardware"}}};

constexpr uint64_t kMebibyte = 1 << 20;
constexpr uint64_t kContainerShm = 64 * kMebibyte;  // what Docker and Kubernetes give unless told otherwise
constexpr uint64_t kLittleMemory = 512 * kMebibyte;

Item check_shm(const Process& process) {
  const auto size = fact_number(process, fact::kShmSize);
  const auto free = fact_number(process, fact::kShmFree);
  if (!size || !free) return {};
  const std::string text = fmt::format("{} free of {}", size_phrase(*free), size_phrase(*size));
  if (*free > kContainerShm || setting(process, "NCCL_SHM_DISABLE") == "1") return {Rating::kOk, text};
  return {Rating::kSuspect, text,
          *size <= kContainerShm ? "enlarge /dev/shm: --shm-size=1g for Docker, an emptyDir in memory for Kubernetes"
                                 : "free space in /dev/shm, or enlarge it"};
}

Item check_host_memory(const Process& process) {
  const auto free = fact_number(process, fact::kMemoryFree);
  if (!free) return {};
  Item item{*free < kLittleMemory ? Rating::kSuspect : Rating::kOk, size_phrase(*free) + " available"};
  const format::Process& self = process.self;
  if (self.memory_limit_bytes == 0) return item;
  item.text += fmt::format("; the process holds {} of its cgroup's {}", size_phrase(self.resident_bytes),
                           size_phrase(self.memory_limit_bytes));
  if (self.resident_bytes + kLittleMemory > self.memory_limit_bytes) item.rating = Rating::kSuspect;
  return item;
}

Item check_gpu_memory(const Process& process, std::string_view uuid) {
  const auto free = fact_number(process, gpu_key(uuid, fact::kGpuMemoryFree));
  if (!free) return {};
  Item item{*free < kLittleMemory ? Rating::kSuspect : Rating::kOk, size_phrase(*free) + " free"};
  if (const auto size = fact_number(process, gpu_key(uuid, fact::kGpuMemorySize)))
    item.text += " of " + size_phrase(*size);
  return item;
}

// Inside a container NVML gives the host's process ids, or none, so the job's own are told apart by their number.
Item check_gpu_users(const Process& process, std::string_view uuid, size_t colleagues) {
  const std::optional<uint64_t> listed = fact_number(process, gpu_key(uuid, fact::kProcessCount));
  if (!listed) return {};
  const uint64_t count = *listed;
  if (count == 0) return {Rating::kNotObserved, "NVML lists neither this nor any other process"};
  if (count <= colleagues) return {Rating::kOk, "no other process than the job's own"};
  std::string text = fmt::format("{} other process{}", count - colleagues, count - colleagues == 1 ? "" : "es");
  for (const Pair& user : pairs(fact_text(process, gpu_key(uuid, fact::kProcesses)))) {
    const bool own = leading_number(user.name) == process.self.pid;
    text += fmt::format("; {} holds {}", own ? "this rank" : fmt::format("pid {}", user.name),
                        size_phrase(leading_number(user.value).value_or(0)));
  }
  return {Rating::kSuspect, text};
}

Item check_hardware(const Process& process, const format::Context& gpu, format::Nanos moment) {
  const GpuHealth health = gpu_health(process, gpu, moment);
  if (!health.observed) return {};
  return {health.suspect ? Rating::kSuspect : Rating::kOk, health.text};
}

}  // namespace

std::string_view name(Rating rating) {
  constexpr std::array<std::string_view, 3> kWords{"ok", "suspect", "not observed"};
  return kWords.at(static_cast<size_t>(rating));
}

std::string_view key(Topic topic) { return kNames.at(static_cast<size_t>(topic)).key; }
std::string_view label(Topic topic) { return kNames.at(static_cast<size_t>(topic)).label; }

Items check(const Place& place, format::Nanos moment, size_t colleagues) {
  const Process& process = *place.process;
  Items items;
  items[Topic::kNccl] = check_nccl(process);
  items[Topic::kCuda] = check_cuda(process);
  items[Topic::kTorch] = check_torch(process);
  items[Topic::kSettings] = check_settings(process);
  items[Topic::kInterfaces] = check_interfaces(process);
  items[Topic::kRdma] = check_rdma(process);
  items[Topic::kShm] = check_shm(process);
  items[Topic::kMemlock] = check_memlock(process);
  items[Topic::kHostMemory] = check_host_memory(process);
  if (const format::Context* gpu = gpu_of(place)) {
    const std::string uuid = dossier::gpu_uuid(*gpu);
    items[Topic::kGpuMemory] = check_gpu_memory(process, uuid);
    items[Topic::kGpuUsers] = check_gpu_users(process, uuid, colleagues);
    items[Topic::kHardware] = check_hardware(process, *gpu, moment);
  }
  return items;
}

}  // namespace ncclguard::diagnosis
