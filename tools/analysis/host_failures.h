// Why a process failed on the host: an exception, a want of GPU memory, or a CUDA error that is not sticky.
#pragma once

#include "analysis/exceptions.h"
#include "analysis/votes.h"

namespace ncclguard::diagnosis {

enum class HostCause { kException, kOutOfMemory, kCudaError };

struct HostFailure {
  const Process* process;
  HostCause cause;
  WallTime time;
  const format::Exception* exception = nullptr;  // null in a program without Python
  Echo echo = Echo::kNone;
  std::optional<format::OutOfMemory> memory;  // these two are empty where only the exception's text tells
  const format::CudaError* error = nullptr;
  int code = 0;  // the CUresult, if it is known

  bool is_certain() const { return exception != nullptr && has(*exception, format::kUncaught | format::kLedToExit); }
};

// One for each process at most, the earliest first.
std::vector<HostFailure> find_host_failures(const Job& job);

// Whether a rank made that collective, on which the sides disagree, while it was already failing.
bool is_clean_up(const Job& job, const std::vector<Side>& sides, uint64_t number);

}  // namespace ncclguard::diagnosis
