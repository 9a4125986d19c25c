#include "diagnosis/health/nccl_cause.h"

#include <fmt/format.h>

#include <array>

#include "diagnosis/fate.h"
#include "ncclguard/sites.h"

namespace ncclguard::diagnosis {
namespace {

using sites::contains;

struct Wording {
  std::string_view phrase;
  NcclCause cause;
  std::string_view also;  // where the phrase alone is not enough
};

// The first that fits decides.
constexpr Wording kWordings[] = {
    {"Connection closed by", NcclCause::kPeerClosed},
    {"Connection reset by peer", NcclCause::kPeerClosed},
    {"Connection refused", NcclCause::kPeerClosed},
    {"connection abort", NcclCause::kPeerClosed},
    {"Broken pipe", NcclCause::kPeerClosed},
    {"Got completion", NcclCause::kNoAnswer},
    {"Connection timed out", NcclCause::kNoAnswer},
    {"No route to host", NcclCause::kNoAnswer},
    {"Network is unreachable", NcclCause::kNoAnswer},
    {"async", NcclCause::kRemote, "NET/IB"},
    {"socket interface found", NcclCause::kNoInterface},
    {"no interface found", NcclCause::kNoInterface},
    {"No usable listening interface", NcclCause::kNoInterface},
    // A segment that cannot be attached is another rank's, which may have died.
    {"attaching to shared memory", NcclCause::kUnclear},
    {"creating shared memory", NcclCause::kSharedMemory},
    {"No space left on device", NcclCause::kSharedMemory, "/dev/shm"},
    {"No space left on device", NcclCause::kSharedMemory, "posix_fallocate"},
    {"Cannot allocate memory", NcclCause::kLockedMemory, "Call to ibv_"},
    {"driver version is insufficient", NcclCause::kOldDriver},
    {"Duplicate GPU detected", NcclCause::kDuplicateGpu},
    {"are using the same GPU", NcclCause::kDuplicateGpu},
    {"Failed to CUDA host alloc", NcclCause::kHostMemory},
    {"Failed to malloc", NcclCause::kHostMemory},
    {"out of memory", NcclCause::kGpuMemory},
    {"Failed to CUDA calloc", NcclCause::kGpuMemory},
    {"Failed to CUDA malloc", NcclCause::kGpuMemory},
};

NcclCause cause_in_warning(std::string_view warning) {
  for (const Wording& wording : kWordings) {
    if (contains(warning, wording.phrase) && contains(warning, wording.also)) return wording.cause;
  }
  return NcclCause::kUnclear;
}

}  // namespace

// The warning is NCCL's last from any thread, and may be stale. So the result and the CUDA call come first.
NcclCause nccl_cause(const dossier::Process& process, const format::Incident& error) {
  const NcclCause worded = cause_in_warning(process.text(error.message));
  if (error.code == kRemoteError || error.code == kTimeout) return is_remote(worded) ? worded : NcclCause::kRemote;
  if (error.code == kInvalidArgument) return NcclCause::kBadArgument;
  if (error.cuda_code == kCudaInsufficientDriver) return NcclCause::kOldDriver;
  if (error.cuda_code == kCudaOutOfMemory) {
    const bool host = worded == NcclCause::kHostMemory || contains(process.text(error.cuda_call), "Host");
    return host ? NcclCause::kHostMemory : NcclCause::kGpuMemory;
  }
  return worded == NcclCause::kUnclear && is_giving_up(process, error) ? NcclCause::kRemote : worded;
}

std::string_view named_peer(std::string_view warning) {
  for (size_t open = warning.find('<'); open != std::string_view::npos; open = warning.find('<', open + 1)) {
    const size_t close = warning.find_first_not_of("0123456789", open + 1);
    if (close == std::string_view::npos || close == open + 1 || warning[close] != '>') continue;
    const std::string_view before = warning.substr(0, open);
    return before.substr(before.rfind(' ') + 1);
  }
  return {};
}

std::string nccl_result_name(int code) {
  constexpr std::array<std::string_view, 9> kNames{"ncclSuccess",       "ncclUnhandledCudaError", "ncclSystemError",
                                                   "ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
                                                   "ncclRemoteError",   "ncclInProgress",         "ncclTimeout"};
  const auto index = static_cast<size_t>(code);
  return index < kNames.size() ? std::string(kNames.at(index)) : fmt::format("NCCL result {}", code);
}

}  // namespace ncclguard::diagnosis
