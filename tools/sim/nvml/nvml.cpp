// A simulated libnvidia-ml. Every UUID names a healthy GPU, unless NVMLSIM says otherwise.
//
// NVMLSIM is a list of KEY=VALUE with commas between them:
//   xid=N                 one Xid event on the first GPU that is watched; may be repeated
//   hang=FUNCTION         that function never returns
//   start_ms=N            NVML takes that long to start
//   lost=1                the GPU is unreachable after the first look at its ECC counters
//   ecc_uncorrected=N, ecc_corrected=N, nvlink_errors=N, pcie_replays=N
//                         the counter rises by N after its first reading
//   ecc_before=N, remap_failed=1, memory_free=BYTES, neighbour=BYTES, temperature=C, throttling=MASK, pcie_width=N
//   clock=MHZ, max_clock=MHZ
// Without NVMLSIM, events are not supported: the simulated driver's faults make none, and that must not read "no Xid".
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

// Declared here from NVML's documentation, apart from the shim's declarations, so that a slip in one shows.
struct nvmlDevice_st {
  std::map<std::string, int> readings;
};
using nvmlDevice_t = nvmlDevice_st*;
using nvmlEventSet_t = void*;
struct nvmlMemory_t {
  unsigned long long total, free, used;
};
struct nvmlProcessInfo_t {
  unsigned pid;
  unsigned long long usedGpuMemory;
  unsigned gpuInstanceId, computeInstanceId;
};
struct nvmlEventData_t {
  nvmlDevice_t device;
  unsigned long long eventType, eventData;
  unsigned gpuInstanceId, computeInstanceId;
};
enum nvmlReturn_t {
  kSuccess,
  kInvalidArgument = 2,
  kNotSupported,
  kInsufficientSize = 7,
  kTimeout = 10,
  kGpuIsLost = 15
};

namespace {

constexpr uint64_t kGibibyte = uint64_t{1} << 30;
constexpr uint64_t kXidEvents = 8;
constexpr unsigned kFullWidth = 16;
constexpr unsigned kFullClock = 1980;

struct State {
  std::mutex mutex;
  std::multimap<std::string, std::string> settings;
  std::map<std::string, nvmlDevice_st> devices;
  nvmlDevice_t watched = nullptr;

  State() {
    const char* text = std::getenv("NVMLSIM");
    std::istringstream list(text != nullptr ? text : "");
    for (std::string entry; std::getline(list, entry, ',');) {
      const size_t equals = entry.find('=');
      settings.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
};

// Holds the lock for the length of one call.
class Call {
 public:
  explicit Call(const char* function) : lock_(state.mutex) {
    const auto hang = state.settings.find("hang");
    while (hang != state.settings.end() && hang->second == function) pause();
  }

  uint64_t number(const char* key, uint64_t fallback = 0) const {
    const auto found = state.settings.find(key);
    return found != state.settings.end() ? std::stoull(found->second, nullptr, 0) : fallback;
  }

  uint64_t counter(nvmlDevice_t device, const char* key, uint64_t first) const {
    return first + (device->readings[key]++ == 0 ? 0 : number(key));
  }

  State& state = shared_state();

 private:
  static State& shared_state() {
    static auto* shared = new State;
    return *shared;
  }
  std::lock_guard<std::mutex> lock_;
};

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() {
  const Call call(__func__);
  std::this_thread::sleep_for(std::chrono::milliseconds(call.number("start_ms")));
  return kSuccess;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  std::snprintf(version, length, "580.0-simulated");
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  constexpr size_t kUuidLength = 40;
  if (std::string(uuid).size() != kUuidLength) return kInvalidArgument;
  const Call call(__func__);
  *device = &call.state.devices[uuid];
  return kSuccess;
}

// PyTorch's expandable segments need these six in order to learn that there is no NVLink fabric.
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus, nvmlDevice_t* device) {
  *device = &Call(__func__).state.devices[bus];
  return kSuccess;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t /*device*/, void* /*left_as_not_supported*/) { return kSuccess; }
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses() { return kNotSupported; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2() { return kNotSupported; }

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  const Call call(__func__);
  *set = &call.state;
  return kSuccess;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t /*set*/) {
  const Call call(__func__);
  if (types != kXidEvents || std::getenv("NVMLSIM") == nullptr) return kNotSupported;
  if (call.state.watched == nullptr) call.state.watched = device;
  return kSuccess;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t /*set*/, nvmlEventData_t* data, unsigned /*milliseconds*/) {
  const Call call(__func__);
  const auto xid = call.state.settings.lower_bound("xid");
  if (call.state.watched == nullptr || xid == call.state.settings.end() || xid->first != "xid") return kTimeout;
  *data = {call.state.watched, kXidEvents, std::stoull(xid->second), UINT32_MAX, UINT32_MAX};
  call.state.settings.erase(xid);
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t /*device*/, nvmlMemory_t* memory) {
  constexpr uint64_t kTotal = 80 * kGibibyte;
  const Call call(__func__);
  const uint64_t free = call.number("memory_free", kTotal - kGibibyte);
  *memory = {kTotal, free, kTotal - free};
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t /*device*/, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  constexpr unsigned kNeighbourPid = 4242;
  const Call call(__func__);
  std::vector<nvmlProcessInfo_t> all{{static_cast<unsigned>(getpid()), kGibibyte, UINT32_MAX, UINT32_MAX}};
  if (const uint64_t bytes = call.number("neighbour")) all.push_back({kNeighbourPid, bytes, UINT32_MAX, UINT32_MAX});
  const bool fits = all.size() <= *count;
  *count = static_cast<unsigned>(all.size());
  if (fits) std::copy(all.begin(), all.end(), infos);
  return fits ? kSuccess : kInsufficientSize;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t /*device*/, int /*sensor*/, unsigned* degrees) {
  constexpr unsigned kCool = 40;
  *degrees = static_cast<unsigned>(Call(__func__).number("temperature", kCool));
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t /*device*/, int /*clock*/, unsigned* megahertz) {
  *megahertz = static_cast<unsigned>(Call(__func__).number("clock", kFullClock));
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t /*device*/, int /*clock*/, unsigned* megahertz) {
  *megahertz = static_cast<unsigned>(Call(__func__).number("max_clock", kFullClock));
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t /*device*/, unsigned long long* reasons) {
  *reasons = Call(__func__).number("throttling");
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, int uncorrected, int /*since*/,
                                         unsigned long long* count) {
  const Call call(__func__);
  if (call.number("lost") != 0 && device->readings["ecc_uncorrected"] != 0) return kGpuIsLost;
  *count = uncorrected != 0 ? call.counter(device, "ecc_uncorrected", call.number("ecc_before"))
                            : call.counter(device, "ecc_corrected", 1);
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t /*device*/, unsigned* corrected, unsigned* uncorrected,
                                       unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = *pending = 0;
  *failed = static_cast<unsigned>(Call(__func__).number("remap_failed"));
  return kSuccess;
}

// It has one link, with one counter that moves.
nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link, int counter,
                                             unsigned long long* count) {
  if (link != 0) return kNotSupported;
  *count = counter == 0 ? Call(__func__).counter(device, "nvlink_errors", 1) : 0;
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned* count) {
  *count = static_cast<unsigned>(Call(__func__).counter(device, "pcie_replays", 1));
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t /*device*/, unsigned* width) {
  *width = static_cast<unsigned>(Call(__func__).number("pcie_width", kFullWidth));
  return kSuccess;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t /*device*/, unsigned* width) {
  *width = kFullWidth;
  return kSuccess;
}

}  // extern "C"
