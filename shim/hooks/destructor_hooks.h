// PyTorch may record an event or free memory when it destroys a tensor, and aborts if that fails. After a sticky error
// this would end the job before it could salvage. So with salvage enabled, such a call seems to succeed.
#pragma once

#include <cuda.h>

#include "hooks/call.h"

namespace ncclguard::hooks {

// Takes a result that has been checked.
int spare_destructor(int result);

// The event that a destructor gets after a sticky error is null.
int create_event(Call& call, CUevent* event, unsigned flags);
bool is_spared_event(CUevent event);

int query_capture(Call& call, CUstream stream, CUstreamCaptureStatus* status);

}  // namespace ncclguard::hooks
