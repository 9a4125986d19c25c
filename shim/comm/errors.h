// NCCL's errors, and telling when the job has worked past one.
#pragma once

#include "comm/communicators.h"

namespace ncclguard::comm {

inline bool is_error(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

struct Failure {
  const char* call;
  ncclResult_t result;
  const loader::NcclLibrary& library;
  format::Nanos since;  // CUDA calls that failed from then on may lie beneath it
  format::Site site = 0;
  uint32_t communicator = 0;
  uint64_t collective = 0;
  bool asynchronous = false;
};

// Call straight after the failure: NCCL keeps only its newest warning, from any thread.
void report_failure(const Failure& failure);

// An operation that was launched after an error and finishes shows that the job has recovered.
void offer_as_recovery(const Communicator& communicator, const progress::Position& end);
void check_recovery();

}  // namespace ncclguard::comm
