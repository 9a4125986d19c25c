// What one NCCL error says of its own cause: its result, NCCL's warning, and the CUDA call beneath it.
#pragma once

#include <string>
#include <string_view>

#include "dossier/process.h"

namespace ncclguard::diagnosis {

// ncclResult_t
inline constexpr int kUnhandledCudaError = 1;
inline constexpr int kSystemError = 2;
inline constexpr int kInternalError = 3;
inline constexpr int kInvalidArgument = 4;
inline constexpr int kRemoteError = 6;
inline constexpr int kTimeout = 8;
// CUresult
inline constexpr int kCudaOutOfMemory = 2;
inline constexpr int kCudaInsufficientDriver = 35;

enum class NcclCause {
  kNoInterface,
  kSharedMemory,
  kGpuMemory,
  kHostMemory,
  kLockedMemory,
  kOldDriver,
  kDuplicateGpu,
  kBadArgument,
  kUnclear,
  // The rest are about another rank, or the way to it.
  kPeerClosed,  // the peer's host answered, so the network worked
  kNoAnswer,    // retries ran out
  kRemote,
};
inline bool is_remote(NcclCause cause) { return cause >= NcclCause::kPeerClosed; }

NcclCause nccl_cause(const dossier::Process& process, const format::Incident& error);

// The address or host name before "<port>" in NCCL's warning, or empty.
std::string_view named_peer(std::string_view warning);

std::string nccl_result_name(int code);  // "ncclInternalError"

}  // namespace ncclguard::diagnosis
