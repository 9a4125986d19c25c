// Making, polling and ending communicators.
#pragma once

#include "hooks/nccl_call.h"

namespace ncclguard::hooks {

int join(Call& call, const ncclComm_t* out, int size, const ncclUniqueId& unique, int rank,
         const ncclConfig_t* config = nullptr);
int join_scalable(Call& call, const ncclComm_t* out, int size, int rank, int ids, const ncclUniqueId* uniques,
                  const ncclConfig_t* config);
int join_all(Call& call, const ncclComm_t* out, int size, const int* devices);
int split(Call& call, ncclComm_t parent, int color, int key, const ncclComm_t* out, const ncclConfig_t* config);
int shrink(Call& call, ncclComm_t parent, const int* excluded, int count, const ncclComm_t* out,
           const ncclConfig_t* config, int flags);
int grow(Call& call, ncclComm_t parent, int size, const ncclUniqueId* unique, int rank, const ncclComm_t* out,
         const ncclConfig_t* config);

int poll_communicator(Call& call, ncclComm_t handle, const ncclResult_t* state);
int finalize(Call& call, ncclComm_t handle);
int destroy(Call& call, ncclComm_t handle);
int abort_communicator(Call& call, ncclComm_t handle);
int revoke(Call& call, ncclComm_t handle, int flags);
int register_buffer(Call& call, ncclComm_t handle, const void* buffer, size_t bytes, const void* out);
int register_window(Call& call, ncclComm_t handle, const void* buffer, size_t bytes, const void* out, int flags);

// The communicator's kernels are about to be told to give up, so what they leave is no result.
void interrupt(const comm::CommunicatorRef& communicator);

}  // namespace ncclguard::hooks
