// What every NCCL hook does around the real call: the thread's whereabouts, and any error.
#pragma once

#include <nccl.h>

#include <atomic>

#include "callsite/callsite.h"
#include "comm/communicators.h"
#include "hooks/call.h"

namespace ncclguard::hooks {

// False where NCCL is linked statically, and only its kernels show.
inline std::atomic<bool> g_nccl_seen{false};

inline thread_local format::Site t_nccl_site = 0;  // of the call that NCCL is running on this thread

// The site of a launch or copy. Those that NCCL makes have the site of the call to NCCL, which saves a walk.
inline format::Site site_of_work(uint64_t sample_key) {
  if (t_nccl_site != 0) [[unlikely]]
    return t_nccl_site;
  return callsite::here(sample_key);
}

class NcclCall {
 public:
  explicit NcclCall(Call& call);

  // Forwards the call. A failure is reported straight away, before anything else can replace NCCL's warning.
  ncclResult_t forward(uint32_t communicator = 0, uint64_t collective = 0);

  const loader::NcclLibrary& library;
  const format::Site site;

 private:
  Call& call_;
};

inline uint32_t serial_of(const comm::CommunicatorRef& communicator) {
  return communicator != nullptr ? communicator->serial : 0;
}

int plain_call(Call& call, auto...) { return NcclCall(call).forward(); }

int communicator_call(Call& call, ncclComm_t handle, auto...) {
  return NcclCall(call).forward(serial_of(comm::known_communicator(handle)));
}

}  // namespace ncclguard::hooks
