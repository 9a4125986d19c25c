// After a sticky error, some calls that do no work would fail and so keep PyTorch from reaching a salvage. With salvage
// enabled they seem to succeed. The job meets the error in its next launch, copy or query.
#pragma once

#include <cuda.h>

#include "hooks/call.h"

namespace ncclguard::hooks {

// These two take a result that has been checked.
// To free a tensor, PyTorch may record an event or free memory, and aborts if that fails.
int spare_free(int result);
// FSDP2's state_dict() makes a stream wait for a prefetch.
int spare_wait(int result, CUstream waiting);

// Where PyTorch is freeing a tensor after a sticky error, it gets the context's spare event.
int create_event(Call& call, CUevent* event, unsigned flags);

// PyTorch asks this before it records or awaits an event.
int query_capture(Call& call, CUstream stream, CUstreamCaptureStatus* status);

}  // namespace ncclguard::hooks
