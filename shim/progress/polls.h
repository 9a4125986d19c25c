// Notes the answers to a thread's own queries, by which a watchdog's abort is told from a crash.
#pragma once

#include <cuda.h>

#include "crash/polling.h"
#include "journal/journal.h"
#include "progress/allocations.h"
#include "progress/streams.h"

namespace ncclguard::progress {

inline thread_local Position t_polled;  // the work of incident::t_polling

// Queries come in tight loops, so this takes its time from the journal and not from a clock.
inline void note_poll(const Position& position, int result) {
  if (t_in_nccl) return;  // ncclCommAbort waits for NCCL's own streams, on the watchdog's thread
  crash::Polling& polling = crash::t_polling;
  polling.failed = result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY;
  if (result == CUDA_SUCCESS && !polling.saw_it_finish && t_polled && t_polled.finished()) {
    polling.saw_it_finish = true;
    crash::share_polling();
  }
  if (result != CUDA_ERROR_NOT_READY || !position) return;
  const format::Nanos now = safe::load(journal::process().alive);
  if (!t_polled || t_polled.finished()) {
    t_polled = position;
    polling = {.stream = position.stream_id, .ordinal = position.ordinal, .first = now};
  }
  if (polling.last == now) return;
  polling.last = now;
  crash::share_polling();
}

}  // namespace ncclguard::progress
