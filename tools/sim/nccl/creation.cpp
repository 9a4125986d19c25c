// Making communicators: from an id, by splitting and by shrinking.
#include <ifaddrs.h>
#include <sys/random.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <string>

#include "nccl/communicator.h"

namespace sim::nccl {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;

uint64_t hash_of(const std::string& text) { return std::hash<std::string>{}(text); }
uint64_t hash_of(const ncclUniqueId& id) { return hash_of(std::string(id.internal, sizeof id.internal)); }

// NCCL_SOCKET_IFNAME lists prefixes; "=" asks for exact names and "^" excludes.
void find_interface() {
  const char* wanted = std::getenv("NCCL_SOCKET_IFNAME");
  ifaddrs* interfaces = nullptr;
  if (!wanted || !*wanted || *wanted == '^' || getifaddrs(&interfaces) != 0) return;
  const bool exact = *wanted == '=';
  bool found = false;
  std::istringstream names(wanted + exact);
  for (std::string name; std::getline(names, name, ',');) {
    for (const ifaddrs* interface = interfaces; interface; interface = interface->ifa_next) {
      found |= exact ? name == interface->ifa_name : std::string_view(interface->ifa_name).starts_with(name);
    }
  }
  freeifaddrs(interfaces);
  if (!found) fail(ncclInvalidUsage, "Bootstrap : no socket interface found");
}

void refuse_shared_gpu(ncclComm& communicator, const Cancelled& cancelled) {
  struct GpuLocation {
    uint64_t host;
    int bus;
  } own{};
  const char* host = std::getenv("NCCL_HOSTID");
  own.host = hash_of(host ? host : "");
  check(cudaDeviceGetAttribute(&own.bus, cudaDevAttrPciBusId, communicator.device));
  const std::vector<GpuLocation> locations = communicator.transport.gather(own, cancelled);
  for (int peer = 0; peer < communicator.size; ++peer) {
    if (peer == communicator.rank || locations[peer].host != own.host || locations[peer].bus != own.bus) continue;
    fail(ncclInvalidUsage, "Duplicate GPU detected : rank %d and rank %d both on CUDA device %x000", communicator.rank,
         peer, own.bus);
  }
}

void join(ncclComm& communicator) {
  const OnDevice on_device(communicator.device);
  const Cancelled cancelled = [&] { return communicator.aborted.load(); };
  std::lock_guard lock(communicator.running);
  communicator.transport.connect(communicator.id, communicator.rank, communicator.size, cancelled);
  refuse_shared_gpu(communicator, cancelled);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t allocated = cudaMalloc(&communicator.workspace, kWorkspaceBytes);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(allocated);
  check(cudaEventCreateWithFlags(&communicator.last_launch, cudaEventDisableTiming));
}

Communicator make(int device, const ncclConfig_t* config, bool blocking_by_default) {
  auto communicator = std::make_shared<ncclComm>();
  communicator->device = device;
  const bool chosen = config && config->blocking != NCCL_CONFIG_UNDEF_INT;
  communicator->blocking = chosen ? config->blocking : blocking_by_default;
  return communicator;
}

ncclResult_t start(ncclComm_t* handle, const Communicator& communicator) {
  publish(communicator);
  *handle = communicator.get();
  return add_job(communicator, [handle, communicator] {
    try {
      join(*communicator);
    } catch (ncclResult_t) {
      communicator->transport.close();
      if (communicator->blocking) *handle = nullptr;
      throw;
    }
  });
}

ncclResult_t create(ncclComm_t* handle, int size, uint64_t id, int rank, const ncclConfig_t* config) {
  find_interface();
  if (!handle) fail(ncclInvalidArgument, "CommInitRank : newcomm argument is NULL");
  if (size < 1 || rank < 0 || rank >= size) fail(ncclInvalidArgument, "Invalid rank requested : %d/%d", rank, size);
  int device = 0;
  check(cudaGetDevice(&device));
  Communicator communicator = make(device, config, true);
  communicator->id = id;
  communicator->rank = rank;
  communicator->size = size;
  return start(handle, communicator);
}

// The child's handle appears only when the split has finished, also for a non-blocking parent.
void split(ncclComm& parent, int color, int key, ncclComm_t* handle, const Communicator& child) {
  struct Choice {
    int color;
    int key;
  };
  const unsigned number = parent.splits++;
  const auto choices = parent.transport.gather(Choice{color, key}, [&] { return parent.aborted.load(); });
  if (color == NCCL_SPLIT_NOCOLOR) return;
  for (int peer = 0; peer < parent.size; ++peer) {
    if (choices[peer].color != color) continue;
    ++child->size;
    child->rank += std::pair(choices[peer].key, peer) < std::pair(key, parent.rank);
  }
  child->id = hash_of(std::to_string(parent.id) + " split " + std::to_string(number) + " " + std::to_string(color));
  join(*child);
  publish(child);
  *handle = child.get();
}

}  // namespace
}  // namespace sim::nccl

using namespace sim::nccl;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return api_call(__func__, [&] {
    find_interface();
    if (!id) fail(ncclInvalidArgument, "GetUniqueId : out argument is NULL");
    *id = {};
    if (const char* fixed = std::getenv("NCCL_COMM_ID")) {
      std::strncpy(id->internal, fixed, sizeof id->internal - 1);
      return ncclSuccess;
    }
    return getentropy(id->internal, sizeof(uint64_t)) == 0 ? ncclSuccess : ncclSystemError;
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return api_call(__func__, [&] { return create(handle, size, hash_of(id), rank, nullptr); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return api_call(__func__, [&] { return create(handle, size, hash_of(id), rank, config); });
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* handle, int size, int rank, int, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  return api_call(__func__, [&] { return create(handle, size, hash_of(ids[0]), rank, config); });
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int size, const int* devices) {
  return api_call(__func__, [&] {
    ncclUniqueId id;
    if (ncclResult_t error = ncclGetUniqueId(&id)) return error;
    return in_group([&] {
      for (int rank = 0; rank < size; ++rank) {
        const OnDevice on_device(devices ? devices[rank] : rank);
        create(handles + rank, size, hash_of(id), rank, nullptr);
      }
    });
  });
}

ncclResult_t ncclCommSplit(ncclComm_t parent_handle, int color, int key, ncclComm_t* handle, ncclConfig_t* config) {
  return api_call(__func__, [&] {
    const Communicator parent = ready_communicator(parent_handle, "CommSplit");
    const Communicator child = make(parent->device, config, parent->blocking);
    *handle = nullptr;
    return add_job(parent, [=] { split(*parent, color, key, handle, child); });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t parent_handle, int* excluded, int count, ncclComm_t* handle,
                            ncclConfig_t* config, int flags) {
  return api_call(__func__, [&] {
    const Communicator parent = find_communicator(parent_handle, "CommShrink");
    if (flags & NCCL_SHRINK_ABORT) cancel_kernels(*parent);
    std::vector<int> gone(excluded, excluded + count);
    std::sort(gone.begin(), gone.end());
    std::string description = std::to_string(parent->id) + " without";
    for (int rank : gone) description += " " + std::to_string(rank);
    const Communicator child = make(parent->device, config, parent->blocking);
    child->id = hash_of(description);
    child->size = parent->size - count;
    child->rank =
        parent->rank - static_cast<int>(std::lower_bound(gone.begin(), gone.end(), parent->rank) - gone.begin());
    return start(handle, child);
  });
}
