// Events, and the job's own waits. Only hooks/spared_calls.h changes an answer. A success shows how far a stream has
// got.
#pragma once

#include <cuda.h>

#include "hooks/call.h"
#include "hooks/checked.h"
#include "progress/events.h"
#include "progress/polls.h"

namespace ncclguard::hooks {

int record_event(Call& call, CUevent event, CUstream stream, unsigned flags = 0);
int wait_for_event(Call& call, CUstream stream, CUevent event, unsigned flags);
int synchronize_event(Call& call, CUevent event);
int destroy_event(Call& call, CUevent event);

int query_stream(Call& call, CUstream stream);
int synchronize_stream(Call& call, CUstream stream);
int destroy_stream(Call& call, CUstream stream);
int synchronize_context(Call& call, CUcontext handle = nullptr);

// Watchdogs and allocators poll in tight loops, so these two are inlined into their wrappers.
inline int query_event(Call& call, CUevent event) {
  const progress::Position position = progress::position_of(event);
  const int result = call();
  if (result == CUDA_SUCCESS && position && !position.finished()) {
    // Another thread may have recorded the event anew meanwhile, and the answer would then be about that.
    const progress::Position now = progress::position_of(event);
    if (now.stream_id == position.stream_id && now.ordinal == position.ordinal) position.mark_finished();
  }
  progress::note_poll(position, result);
  return checked(call, result, position);
}

inline int query_runtime_event(Call& call, CUevent event) {
  uint64_t& seen = journal::coverage().event_queries;
  if (safe::load(seen) == 0) safe::store(seen, 1);
  return query_event(call, event);
}

}  // namespace ncclguard::hooks
