// NCCLGUARD_AUTOPSY: the driver's core dump, written beside the journal.
#pragma once

namespace ncclguard::health {

// Call it after the job's first successful cuInit, before any context exists. Where the setting is on, it arms the
// shim.
void prepare_autopsy(void* libcuda_handle);

}  // namespace ncclguard::health
