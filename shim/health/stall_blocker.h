// What a stalled process waits for, judged from the journal alone.
#pragma once

#include <cstdint>
#include <optional>

#include "ncclguard/format.h"

namespace ncclguard::health {

struct Blocker {
  enum class Kind { kStream, kCall, kUnlaunched };
  Kind kind = Kind::kStream;
  uint32_t id = 0;     // the stream's or the thread's
  uint64_t state = 0;  // what the stream had finished; when the thread entered its call
  format::Incident incident{};
};

// Something that has stood still since `cutoff` or longer: a collective if there is one, else a thread inside NCCL,
// else any other work or wait. That last sort, and a posted receive, count only while no stream moves at all, for
// a healthy job may keep a persistent kernel or an early receive pending beside its work.
std::optional<Blocker> find_blocker(format::Nanos cutoff);

// `found` is when it was found.
bool has_moved(const Blocker& blocker, format::Nanos found);

// An abort makes a communicator's kernels and calls return, which is no progress.
bool communicator_aborted_since(format::Nanos time);

// Whether a collective newer than `seq` has finished on a communicator that was not aborted.
bool collective_finished_after(uint64_t seq);

}  // namespace ncclguard::health
