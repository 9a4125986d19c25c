// Ending a watchdog's thread in place of the process. Signal-safe except for the thread that counts the grace period.
#pragma once

#include <cstdint>

#include "ncclguard/format/incidents.h"

namespace ncclguard::crash {

// Whether a sticky error has been seen, and the policy is to hold back a watchdog's abort over it.
bool may_rescue();

// For the hooks of NCCL, with the address that they were called from.
// ncclCommGetAsyncError must fail, so that the backend throws to the program and does not abort on its thread.
bool must_fail_error_check(uintptr_t return_address);
// ncclCommAbort must do nothing. The peers would fail at once, and the launcher would then end this rank too.
bool must_keep_communicator(uintptr_t return_address);

// Starts the grace period, unless it has begun. False if nothing would end it: then the abort must take its course.
bool begin_grace();

// Each records the abort and ends the calling thread.
[[noreturn]] void end_watchdog_thread(format::Incident abort);
[[noreturn]] void end_heartbeat_thread();

// nccl2's threads handle a sticky error even while the program exits, and then use Python or objects that are gone. The
// program has chosen its status by then, so such a thread waits for the exit, for a limited time.
bool may_wait_for_exit();
void wait_for_exit();
// For such a thread that has crashed. Records that, waits, and ends the process if the exit does not come.
[[noreturn]] void park_crashed_thread(format::Incident crash);

}  // namespace ncclguard::crash
