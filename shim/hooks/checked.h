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
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
    note_refusal(call, result, launch);
    progress::call_failed(call.name(), result, about);
  }
  return result;
}

inline int only_check(Call& call, auto...) { return checked(call, call()); }

// Forwards a call that puts `launch` on the target. `recorded` runs first, once the launch has its place in the
// journal.
int submit(Call& call, const progress::Target& target, format::Launch& launch, auto recorded) {
  progress::Submission submission(target, launch);
  recorded();
  const int result = call();
  submission.finish(static_cast<CUresult>(result));
  return checked(call, result, {target.stream}, &launch);
}

inline int submit(Call& call, const progress::Target& target, format::Launch& launch) {
  return submit(call, target, launch, [] {});
}

}  // namespace ncclguard::hooks
