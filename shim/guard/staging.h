// Strict mode: NCCL writes into a copy of the output that has the shim's own bands on both sides.
#pragma once

#include "guard/member.h"
#include "progress/submission.h"

namespace ncclguard::guard {

// Gives a new communicator a pool, while the process is under its cap. Pools are reused and never freed, since
// freeing device memory waits for every running kernel.
void reserve_staging(const collective::Communicator& communicator);
void release_staging(const collective::Communicator& communicator);

// At the call: finds room, or says why not. Nothing is enqueued yet, since the job may still write the input.
void place_in_staging(Member& member, const progress::Target& target);

void copy_into_staging(const Member& member);
void copy_out_of_staging(const Member& member);

// The member's room is free for its own stream at once, and for others when `end` has finished.
void leave_staging(const Member& member, const progress::Position& end);

}  // namespace ncclguard::guard
