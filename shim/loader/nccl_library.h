// The NCCL calls that the shim makes for itself, from the copy of the library that serves the job's call.
#pragma once

#include <nccl.h>

namespace ncclguard::loader {

inline constexpr const char* kNcclFamily = "libnccl.";

// Any of the functions may be null.
struct NcclLibrary {
  const char* path;
  int version;
  decltype(&::ncclCommCount) size;
  decltype(&::ncclCommUserRank) rank;
  decltype(&::ncclCommAbort) abort;
  decltype(&::ncclGetLastError) last_error;
};

// `function` is any of the library's functions. The result lives for ever.
const NcclLibrary& nccl_library(const void* function);

// Whether the code belongs to a copy of NCCL that the job has called.
bool in_nccl(const void* address);

}  // namespace ncclguard::loader
