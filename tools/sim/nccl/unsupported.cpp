// Calls that PyTorch's libraries import and no test makes. They exist so that those libraries load.
#include "common/export.h"
#include "nccl/errors.h"

namespace {

ncclResult_t refuse(const char* name) {
  sim::nccl::warn("%s is not simulated", name);
  return ncclInvalidUsage;
}

}  // namespace

#define UNSUPPORTED(name) \
  SIM_EXPORT_AS(          \
      name, +[] { return refuse(#name); })

UNSUPPORTED(ncclCommGetUniqueId)
UNSUPPORTED(ncclCommGrow)
UNSUPPORTED(ncclCommMemStats)
UNSUPPORTED(ncclCommResume)
UNSUPPORTED(ncclCommSuspend)
UNSUPPORTED(ncclDevCommCreate)
UNSUPPORTED(ncclDevCommDestroy)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo)
UNSUPPORTED(ncclGetPeerDeviceLeInfo)
UNSUPPORTED(ncclGetPeerDevicePointer)
UNSUPPORTED(ncclSetEncryption)
UNSUPPORTED(ncclSignal)
UNSUPPORTED(ncclWaitSignal)
UNSUPPORTED(ncclWinGetUserPtr)
