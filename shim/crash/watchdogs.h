// Recognising the watchdogs of PyTorch and torchcomms by the functions on a thread's stack. Signal-safe.
#pragma once

#include "crash/crash_context.h"

namespace ncclguard::crash {

enum class WatchdogAbort {
  kNone,
  kMayHoldLocks,  // such as the same check on a thread of the program's, inside a collective
  kHoldsNoLock,   // the watchdog's own thread, which can be ended
};
WatchdogAbort classify_abort(const CrashContext& context, const Exception& exception);

// Whether the abort is that of PyTorch's heartbeat monitor, which misses its watchdog.
bool is_heartbeat_abort(const CrashContext& context, const Exception& exception);

// These take the stack of a call to NCCL.
// A backend checks for errors on a thread of the program's. It aborts there, unless this call fails.
bool is_check_before_abort(const CrashContext& context);
bool is_on_watchdog_thread(const CrashContext& context);

}  // namespace ncclguard::crash
