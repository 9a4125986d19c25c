// Strict mode: NCCL writes into a copy of the output that has the shim's own bands on both sides.
#pragma once

#include "guard/member.h"
#include "progress/submission.h"
#include "safe/system.h"

namespace ncclguard::guard {

// Gives a new communicator a pool, while the process is under its cap. Pools are reused and never freed, since
// freeing device memory waits for every running kernel.
void reserve_staging(const comm::Communicator& communicator);
void release_staging(const comm::Communicator& communicator);

// At the call: finds room and fills its bands, or says why not. Nothing is copied yet, since the job may still write
// the input.
void place_in_staging(Member& member, const progress::Target& target);

// False where the driver refused the copy, and the job's data is lost. A member that is not yet redirected goes
// without staging instead.
[[nodiscard]] bool copy_into_staging(Member& member);
[[nodiscard]] bool copy_out_of_staging(const Member& member);

// The member's room is free for its own stream at once. For others it is free once the member's end has finished, or
// else the stream's next operation.
void leave_staging(const Member& member);

// Once NCCL has a staging buffer's address, the job's data has no other way. So a `patient` caller gives a driver that
// is short of memory a second to recover.
template <class Call>
bool driver_accepts(bool patient, Call call) {
  const uint64_t deadline = safe::deadline_in(patient ? safe::kSecond : 0);
  for (;;) {
    const CUresult result = call();
    if (result != CUDA_ERROR_OUT_OF_MEMORY || safe::time_until(deadline) == 0) return result == CUDA_SUCCESS;
    safe::sleep_until(safe::deadline_in(safe::kMillisecond));
  }
}

}  // namespace ncclguard::guard
