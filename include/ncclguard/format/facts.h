// What was true of the host, the libraries and the hardware, as text under a key. A key's newest record holds.
// An absent key was not observed, and an empty value says that what was there has gone. Numbers are decimal.
#pragma once

#include <string_view>

#include "ncclguard/format/layout.h"

namespace ncclguard::format {

struct Fact {
  static constexpr SectionKind kSection = SectionKind::kFacts;
  uint64_t seq;
  Nanos time;  // when this value was first seen
  Text key;
  Text value;
};
static_assert(sizeof(Fact) == 24);

// A list is words with a space between them. One that was cut short ends with the word kMore.
namespace fact {

inline constexpr std::string_view kMore = "...";

// The files that are mapped, one to a line.
inline constexpr std::string_view kNcclFiles = "files.nccl";
inline constexpr std::string_view kNcclPluginFiles = "files.nccl_plugin";
inline constexpr std::string_view kDriverFiles = "files.driver";
inline constexpr std::string_view kRuntimeFiles = "files.runtime";

inline constexpr std::string_view kNcclVersion = "nccl.version";      // of the first of kNcclFiles: "22809"
inline constexpr std::string_view kDriverRelease = "driver.release";  // "580.95.05"
inline constexpr std::string_view kTorchVersion = "torch.version";    // "2.11.0+cu130"
inline constexpr std::string_view kTorchCuda = "torch.cuda";          // "13.0"
inline constexpr std::string_view kTorchNccl = "torch.nccl";          // the NCCL that its wheel asks for: "2.28.9"

// + the name of a CUDA or NCCL call that the job imports, looked up or made, and that the shim cannot watch: "1".
inline constexpr std::string_view kUnwatchedCall = "unwatched.";

inline constexpr std::string_view kSettingsRead = "settings";  // "1" once the environment has been read
inline constexpr std::string_view kSetting = "env.";           // + an allow-listed name
// + the name of one of ncclguard's own settings that differs from its default; and "1" once those are recorded.
inline constexpr std::string_view kOwnSetting = "own.";
inline constexpr std::string_view kOwnSettingsRead = "own.settings";

// A list of NAME=ADDRESS, for interfaces that are up and running. A link-local IPv6 address is left empty.
inline constexpr std::string_view kInterfaces = "host.interfaces";
inline constexpr std::string_view kShmSize = "host.shm_size";  // of /dev/shm; these are in bytes
inline constexpr std::string_view kShmFree = "host.shm_free";
inline constexpr std::string_view kMemoryFree = "host.memory_free";
inline constexpr std::string_view kLockLimit = "host.memlock";  // or kUnlimited
inline constexpr std::string_view kUnlimited = "unlimited";

// A list of DEVICE:PORT=STATE, such as "mlx5_0:1=ACTIVE"; kNoPorts where there is no RDMA device.
inline constexpr std::string_view kPorts = "rdma.ports";
inline constexpr std::string_view kNoPorts = "none";
// + DEVICE:PORT, for a port that was active when first seen. Each is a list of COUNTER=RISE since then.
inline constexpr std::string_view kPortErrors = "rdma.errors.";
// Written when the link goes down or retrains, so the record's time tells when. It begins with state=STATE.
inline constexpr std::string_view kPortFlap = "rdma.flap.";

// + "GPU-UUID.XID": how often NVML reported that Xid. Every process on a GPU sees it, whichever caused it.
inline constexpr std::string_view kXid = "xid.";

// kGpu + "GPU-UUID" + one of the endings below.
inline constexpr std::string_view kGpu = "gpu.";
inline constexpr std::string_view kXidsWatched = ".xids_watched";  // "1": the lack of an Xid means something
inline constexpr std::string_view kLost = ".lost";                 // "1": NVML can no longer reach it
inline constexpr std::string_view kGpuMemorySize = ".memory_size";
inline constexpr std::string_view kGpuMemoryFree = ".memory_free";
inline constexpr std::string_view kProcessCount = ".process_count";  // this process included
inline constexpr std::string_view kProcesses = ".processes";         // a list of PID=BYTES; PIDs may be the host's
inline constexpr std::string_view kTemperature = ".temperature";     // degrees Celsius
inline constexpr std::string_view kThrottling = ".throttling";       // NVML's mask of reasons for lowered clocks
inline constexpr std::string_view kPcieWidth = ".pcie_width";        // "NOW/MOST"
inline constexpr std::string_view kRemapFailed = ".remap_failed";    // "1": a bad memory row could not be replaced
inline constexpr std::string_view kEccBefore = ".ecc_before";  // uncorrected errors before the process first saw it
// These count from when the process first saw the GPU.
inline constexpr std::string_view kEccUncorrected = ".ecc_uncorrected";
inline constexpr std::string_view kEccCorrected = ".ecc_corrected";
inline constexpr std::string_view kNvlinkErrors = ".nvlink_errors";
inline constexpr std::string_view kPcieReplays = ".pcie_replays";

// What a state record keeps, with each fact's time, of those that decide a verdict: 0 is first, -1 is never.
constexpr int state_record_priority(std::string_view key) {
  if (key.starts_with(kXid) || key.starts_with(kPortFlap) || key.ends_with(kLost)) return 0;
  if (key == kInterfaces || key == "env.NCCL_SOCKET_IFNAME" || key == "env.NCCL_HOSTID" || key == kShmSize ||
      key == kShmFree || key == kTorchNccl || key.ends_with(kGpuMemoryFree) || key.ends_with(kEccUncorrected) ||
      key.ends_with(kProcesses)) {
    return 1;
  }
  return -1;
}

}  // namespace fact
}  // namespace ncclguard::format
