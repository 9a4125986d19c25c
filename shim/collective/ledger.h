// Numbering a communicator's operations, and keeping their records.
#pragma once

#include "collective/batch.h"
#include "comm/communicators.h"

namespace ncclguard::collective {

// A record of the request, with nothing of its place in the communicator's sequence.
format::Collective describe(const comm::Request& request, const comm::Communicator& communicator, format::Site site);

// Numbers the operation and appends its record. This comes before NCCL gets the call, which may never return.
// A `group` of 0 starts a new one.
void enter(format::Collective& record, comm::Communicator& communicator, uint64_t group);

// Gives the number back. A group's members are discarded newest first.
void discard(const format::Collective& record, comm::Communicator& communicator);

void launched(uint64_t seq, const progress::Position& end);

// A non-blocking communicator launches from a thread of its own. `before` is where the stream stood at the call.
void await_launch(const format::Collective& record, comm::Communicator& communicator, const progress::Position& before);
// NCCL has said that the communicator's work is launched, or has failed.
void settle(comm::Communicator& communicator, bool succeeded);

}  // namespace ncclguard::collective
