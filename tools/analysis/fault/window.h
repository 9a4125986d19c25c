// The stretch of each stream in which the fault must lie.
//
// A window's bounds rest only on facts that hold however late the poller was: what was seen finished, stream writes
// and graph markers read after the error, and the order that waits impose. When polls were made only ranks the
// operations inside it.
#pragma once

#include "analysis/fault/context.h"

namespace ncclguard::diagnosis {

struct Window {
  const format::Stream* stream = nullptr;
  uint64_t first = 0;  // ordinals, both inside
  uint64_t last = 0;
  uint64_t finished = 0;         // those up to this one were seen finished; 0 unless FaultContext::may_have_finished()
  std::vector<Launch> launches;  // those whose records survive, by ordinal
  bool closed = false;           // `last` is known not to have finished
  bool last_unstarted = false;   // nor to have got past what it waits for
  bool inside_replay = false;    // `first` is a replay that has passed a mark
  bool fresh = false;            // the poll that saw the stream stand at `first` came after the fault
  uint64_t held_from = 0;        // by fresh polls this ordinal waited for another stream; 0 for none

  void begin_at(uint64_t ordinal);
  void close_at(uint64_t ordinal);
};

// One for each stream of the fault's context that had unfinished work, or may just have finished the culprit.
std::vector<Window> find_windows(const FaultContext& fault);

// How long before polls stopped answering the stream was last polled.
Nanos poll_gap(const FaultContext& fault, const format::Stream& stream);

}  // namespace ncclguard::diagnosis
