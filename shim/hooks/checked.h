// What every CUDA hook does with the driver's answer.
#pragma once

#include <cuda.h>

#include "hooks/call.h"
#include "progress/faults.h"
#include "progress/submission.h"

namespace ncclguard::hooks {

// Whether the call is NCCL's own.
bool for_nccl(const Call& call);

// Records an error that is not sticky. `launch` is what the call would have run, or null.
void note_refusal(const Call& call, int result, const format::Launch* launch);

inline int checked(const Call& call, int result, const progress::Position& about = {},
                   const format::Launch* launch = nullptr) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) [[unlikely]] {
    note_refusal(call, result, launch);
    progress::call_failed(call.name(), result, about);
  }
  return result;
}

inline int only_check(Call& call, auto...) { return checked(call, call()); }

// Forwards a call that puts `launch` on the target.
inline int submit(Call& call, const progress::Target& target, format::Launch& launch) {
  progress::Submission submission(target, launch);
  const int result = call();
  submission.finish(static_cast<CUresult>(result));
  return checked(call, result, {target.stream}, &launch);
}

}  // namespace ncclguard::hooks
