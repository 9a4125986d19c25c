// Noticing that a context has faulted, and saving the evidence as it stood.
#pragma once

#include <cuda.h>

#include "progress/streams.h"

namespace ncclguard::progress {

// Errors after which a context answers nothing else.
bool is_sticky(int code);

// One of the job's calls returned an error. `queried` is what it waited for, where that is known.
void call_failed(const char* call, int code, const Position& queried = {});

// An NCCL call returned "unhandled cuda error", which is how the job may first meet a fault.
void nccl_met_fault(const char* call);

void poller_met_fault(Context& context, int code);

// NCCL reports a failure on one of its own threads only as "unhandled cuda error", so the newest is kept for it.
struct FailedCall {
  const char* call = nullptr;
  int code = 0;
  format::Nanos time = 0;
};
FailedCall last_failed_call();

}  // namespace ncclguard::progress
