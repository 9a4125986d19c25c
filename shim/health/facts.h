// Records what is true of the host, the libraries and the hardware; format/facts.h lists it.
#pragma once

namespace ncclguard::health {

// Call once, after arming. The work is done on two threads of its own, because NVML, sysfs and a network file system
// can each hang. A sticky error, an NCCL error and the exit wait for those threads, for two seconds at most.
void gather_facts();

// Returns once NVML has started and has met every context in the journal, or after two seconds. Once that
// time has run out, later calls do not wait.
void await_gpu_facts();

}  // namespace ncclguard::health
