// The part of NVML's interface that the shim uses. The library comes with the driver, so it is opened at run time,
// and its header is not in every toolkit.
#pragma once

#include <cstdint>

namespace ncclguard::health::nvml {

enum Result : int { kSuccess = 0, kNotSupported = 3, kTimeout = 10, kGpuIsLost = 15 };

using Device = struct DeviceHandle*;
using EventSet = struct EventSetHandle*;

struct Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

struct ProcessInfo {
  uint32_t pid;
  uint64_t used_bytes;  // all ones where it is not known
  uint32_t gpu_instance;
  uint32_t compute_instance;
};

struct Event {
  Device device;
  uint64_t type;
  uint64_t xid;
  uint32_t gpu_instance;
  uint32_t compute_instance;
};

inline constexpr uint64_t kXidEvents = 8;
inline constexpr int kGpuSensor = 0;
inline constexpr int kSmClock = 1;
inline constexpr int kCorrected = 0;
inline constexpr int kUncorrected = 1;
inline constexpr int kSinceDriverLoad = 0;
inline constexpr uint32_t kLinks = 18;
inline constexpr int kLinkCounters = 4;  // replays, recoveries and two kinds of CRC error

// Each row is a function's name and its parameters.
#define NCCLGUARD_NVML_FUNCTIONS(ROW)                                                  \
  ROW(nvmlInit_v2, ())                                                                 \
  ROW(nvmlSystemGetDriverVersion, (char*, uint32_t))                                   \
  ROW(nvmlEventSetCreate, (EventSet*))                                                 \
  ROW(nvmlEventSetWait_v2, (EventSet, Event*, uint32_t))                               \
  ROW(nvmlDeviceGetHandleByUUID, (const char*, Device*))                               \
  ROW(nvmlDeviceRegisterEvents, (Device, uint64_t, EventSet))                          \
  ROW(nvmlDeviceGetMemoryInfo, (Device, Memory*))                                      \
  ROW(nvmlDeviceGetComputeRunningProcesses_v3, (Device, uint32_t*, ProcessInfo*))      \
  ROW(nvmlDeviceGetTemperature, (Device, int, uint32_t*))                              \
  ROW(nvmlDeviceGetClockInfo, (Device, int, uint32_t*))                                \
  ROW(nvmlDeviceGetMaxClockInfo, (Device, int, uint32_t*))                             \
  ROW(nvmlDeviceGetCurrentClocksThrottleReasons, (Device, uint64_t*))                  \
  ROW(nvmlDeviceGetTotalEccErrors, (Device, int, int, uint64_t*))                      \
  ROW(nvmlDeviceGetRemappedRows, (Device, uint32_t*, uint32_t*, uint32_t*, uint32_t*)) \
  ROW(nvmlDeviceGetNvLinkErrorCounter, (Device, uint32_t, int, uint64_t*))             \
  ROW(nvmlDeviceGetPcieReplayCounter, (Device, uint32_t*))                             \
  ROW(nvmlDeviceGetCurrPcieLinkWidth, (Device, uint32_t*))                             \
  ROW(nvmlDeviceGetMaxPcieLinkWidth, (Device, uint32_t*))

// A function that the library lacks answers kNotSupported, as all do where there is no library.
struct Api {
#define NCCLGUARD_NVML_MEMBER(name, parameters) Result(*name) parameters = [] parameters { return kNotSupported; };
  NCCLGUARD_NVML_FUNCTIONS(NCCLGUARD_NVML_MEMBER)
#undef NCCLGUARD_NVML_MEMBER
};

// Opens and initialises the library. It is never shut down: NVML counts its users, and the job may be one.
Api load();

}  // namespace ncclguard::health::nvml
