// CUDA errors that are not sticky. Programs get over most of them, so one is an incident only if an error exit follows.
#pragma once

#include <string_view>

#include "ncclguard/format.h"

namespace ncclguard::progress {

// Call it once, after arming.
void watch_cuda_errors();

// The driver explains the error that it is about to return on this thread.
void note_reason(std::string_view reason);

// `launch` is what the call would have run, or null. `expected`: the caller is known to try things out.
void record_cuda_error(std::string_view call, int code, const format::Launch* launch, bool expected);

}  // namespace ncclguard::progress
