// Which operations NCCL promises to run without an SM, on the GPU's copy engines.
#pragma once

#include "comm/communicators.h"

namespace ncclguard::collective {

// The NCCL_CTA_POLICY_* flags that a new communicator's configuration, which may be null, gives it.
int cta_policy_of(const ncclConfig_t* config, const comm::Communicator* parent);

void window_registered(comm::Communicator& communicator);

// It errs towards yes: NCCL falls back to a kernel where the ranks' links do not allow copies.
bool runs_on_copy_engines(const comm::Request& request, const comm::Buffers& buffers,
                          const comm::Communicator& communicator);

}  // namespace ncclguard::collective
