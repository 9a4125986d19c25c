#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "health/facts_host.h"
#include "ncclguard/format/facts.h"
#include "options/masking.h"
#include "options/options.h"
#include "safe/system.h"

namespace ncclguard::health {
namespace {

// Whole names, never a prefix: sites keep their own variables, secrets among them, under NCCL_ too.
// NCCL_COMM_ID is left out because it is enough to join the job.
constexpr std::string_view kAllowed[] = {
    // clang-format off
    "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING", "CUDA_VISIBLE_DEVICES", "FI_EFA_USE_DEVICE_RDMA",
    "FI_PROVIDER", "NCCL_ALGO", "NCCL_BUFFSIZE", "NCCL_COLLNET_ENABLE", "NCCL_COMM_BLOCKING",
    "NCCL_COMM_SPLIT_SHARE_RESOURCES", "NCCL_CONF_FILE", "NCCL_CROSS_NIC", "NCCL_CTA_POLICY", "NCCL_CUMEM_ENABLE",
    "NCCL_CUMEM_HOST_ENABLE", "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DMABUF_ENABLE", "NCCL_GDRCOPY_ENABLE",
    "NCCL_GRAPH_FILE", "NCCL_GRAPH_MIXING_SUPPORT", "NCCL_GRAPH_REGISTER", "NCCL_HOSTID", "NCCL_IB_ADAPTIVE_ROUTING",
    "NCCL_IB_ADDR_FAMILY", "NCCL_IB_AR_THRESHOLD", "NCCL_IB_DISABLE", "NCCL_IB_GID_INDEX", "NCCL_IB_HCA",
    "NCCL_IB_MERGE_NICS", "NCCL_IB_PCI_RELAXED_ORDERING", "NCCL_IB_QPS_PER_CONNECTION", "NCCL_IB_RETRY_CNT",
    "NCCL_IB_ROCE_VERSION_NUM", "NCCL_IB_SL", "NCCL_IB_SPLIT_DATA_ON_QPS", "NCCL_IB_TC", "NCCL_IB_TIMEOUT",
    "NCCL_IGNORE_CPU_AFFINITY", "NCCL_LAUNCH_MODE", "NCCL_LAUNCH_ORDER_IMPLICIT", "NCCL_LL128_BUFFSIZE",
    "NCCL_LL_BUFFSIZE", "NCCL_LOCAL_REGISTER", "NCCL_MAX_CTAS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_CTAS",
    "NCCL_MIN_NCHANNELS", "NCCL_MNNVL_ENABLE", "NCCL_MULTI_RANK_GPU_ENABLE", "NCCL_NCHANNELS_PER_NET_PEER", "NCCL_NET",
    "NCCL_NET_GDR_LEVEL", "NCCL_NET_GDR_READ", "NCCL_NET_PLUGIN", "NCCL_NET_SHARED_BUFFERS", "NCCL_NSOCKS_PERTHREAD",
    "NCCL_NTHREADS", "NCCL_NVB_DISABLE", "NCCL_NVLS_ENABLE", "NCCL_OOB_NET_ENABLE", "NCCL_OOB_NET_IFNAME",
    "NCCL_P2P_DIRECT_DISABLE", "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_P2P_NET_CHUNKSIZE", "NCCL_PROFILER_PLUGIN",
    "NCCL_PROTO", "NCCL_PXN_DISABLE", "NCCL_RAS_ENABLE", "NCCL_RUNTIME_CONNECT", "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_FAMILY", "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_NTHREADS", "NCCL_SOCKET_RETRY_CNT", "NCCL_TOPO_FILE",
    "NCCL_TUNER_PLUGIN", "NCCL_WIN_ENABLE", "PYTORCH_CUDA_ALLOC_CONF", "TORCH_NCCL_ASYNC_ERROR_HANDLING",
    "TORCH_NCCL_BLOCKING_WAIT", "TORCH_NCCL_ENABLE_MONITORING", "TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC",
    "TORCH_NCCL_RETHROW_CUDA_ERRORS", "TORCH_NCCL_USE_COMM_NONBLOCKING",
    // clang-format on
};

constexpr size_t kLongestEntry = 512;
constexpr size_t kLongestSearched = 2048;  // for the end of a secret that begins in the part kept
constexpr size_t kMostEntries = 1 << 16;

// Reads in aligned pieces, none of which crosses into a page that the string does not reach.
std::string copy_entry(const char* entry) {
  constexpr size_t kPiece = 64;
  std::string text;
  while (text.size() < kLongestSearched) {
    char piece[kPiece];
    const char* from = entry + text.size();
    const size_t wanted = kPiece - reinterpret_cast<uintptr_t>(from) % kPiece;
    if (!safe::read_memory(piece, from, wanted)) return {};
    const size_t length = strnlen(piece, wanted);
    text.append(piece, length);
    if (length < wanted) break;
  }
  if (text.size() < kLongestEntry) return text;
  std::string kept(kLongestEntry, '\0');
  options::mask(text, kept);
  return kept.append(format::fact::kMore);
}

using Values = std::map<std::string_view, std::string>;

// The job may call setenv meanwhile, which frees the array. So nothing here dereferences it.
bool read_environment(Values& values) {
  char** entries = nullptr;
  if (!safe::read_memory(&entries, &environ, sizeof(entries)) || entries == nullptr) return false;
  for (size_t index = 0; index < kMostEntries; ++index) {
    const char* entry = nullptr;
    if (!safe::read_memory(&entry, entries + index, sizeof(entry))) return false;
    if (entry == nullptr) break;
    const std::string text = copy_entry(entry);
    const size_t equals = text.find('=');
    if (equals == std::string::npos) continue;
    const auto* name = std::find(std::begin(kAllowed), std::end(kAllowed), std::string_view(text).substr(0, equals));
    if (name != std::end(kAllowed)) values.emplace(*name, text.substr(equals + 1));
  }
  char** entries_after = nullptr;
  return safe::read_memory(&entries_after, &environ, sizeof(entries_after)) && entries_after == entries;
}

}  // namespace

void record_settings(FactWriter& facts) {
  for (size_t index = 0; index < settings::kCount; ++index) {
    facts.set(fmt::format("{}{}", format::fact::kOwnSetting, settings::kTable[index].variable),
              options::get().chosen[index]);
  }
  facts.set(format::fact::kOwnSettingsRead, 1);
  Values values;
  if (!read_environment(values)) return;
  for (const std::string_view name : kAllowed)
    facts.set(fmt::format("{}{}", format::fact::kSetting, name), values[name]);
  facts.set(format::fact::kSettingsRead, 1);
}

}  // namespace ncclguard::health
