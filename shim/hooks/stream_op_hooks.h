// What a stream waits for besides its own work and events: values in memory, semaphores and host functions.
#pragma once

#include <cuda.h>

#include <tuple>

#include "hooks/transfer_hooks.h"

namespace ncclguard::hooks {

int external_wait(Call& call, CUstream stream, const format::AwaitedValue& awaited);

int wait_for_value(Call& call, CUstream stream, CUdeviceptr address, auto value, unsigned /*flags*/) {
  return external_wait(call, stream, {address, value});
}

int wait_for_host(Call& call, auto... rest) { return external_wait(call, std::get<CUstream>(std::tuple(rest...)), {}); }

int write_value(Call& call, CUstream stream, CUdeviceptr address, auto value, unsigned /*flags*/) {
  return fill(call, address, value, 1, stream);
}

int run_batch(Call& call, CUstream stream, unsigned count, const CUstreamBatchMemOpParams* operations, unsigned flags);

}  // namespace ncclguard::hooks
