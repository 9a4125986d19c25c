// The job's communicators, from the call that creates each to the one that ends it.
#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "comm/request.h"
#include "loader/nccl_library.h"
#include "progress/streams.h"

namespace ncclguard::comm {

class Communicator {
 public:
  // `record` gives the id, origin and site, and the rank and size where the call names them.
  Communicator(format::Communicator record, const loader::NcclLibrary& library, progress::Context* context,
               const Communicator* parent = nullptr);

  // Changes the record, here and in the journal.
  template <class Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change(record_);
    publish();
  }
  [[nodiscard]] format::Communicator record() const {
    const std::lock_guard lock(mutex_);
    return record_;
  }
  void set_state(format::CommunicatorState state);
  void set_context(progress::Context* found);

  // Only once NCCL has finished setting it up: asking earlier is an error that the job would see.
  void became_ready(ncclComm_t handle);

  void add_registered(const Range& range);
  [[nodiscard]] bool is_registered(const Range& range) const;

  const loader::NcclLibrary& library;
  const uint32_t serial;
  const bool blocking;
  std::atomic<progress::Context*> context{nullptr};
  // Its kernels may end without finishing their work. A child can share its parent's abort flag, so it shares this.
  const std::shared_ptr<std::atomic<bool>> interrupted;
  std::atomic<int> async_error{0};
  std::atomic<uint64_t> splits{0};

  // See copy_engines.h.
  int cta_policy = 0;  // set before any other thread knows the communicator
  std::atomic<bool> zero_ctas_forced{false};
  std::atomic<bool> has_windows{false};

  // Only inside `update`.
  std::unordered_map<int64_t, uint64_t> transfers;  // by peer and direction
  struct Unlaunched {
    uint64_t seq;
    progress::Position before;
  };
  std::vector<Unlaunched> in_progress;

 private:
  void publish();

  mutable std::mutex mutex_;
  format::Communicator record_;
  format::Communicator* slot_;
  std::vector<Range> registered_;
  bool unlisted_ranges_ = false;  // any buffer may then be a registered one
};

using CommunicatorRef = std::shared_ptr<Communicator>;

// Whether a configuration, which may be null, makes a communicator non-blocking.
bool is_non_blocking(const ncclConfig_t* config, const Communicator* parent);

// The creating call has returned `result`. NCCL may write the handle to `out` only later, from a thread of its own.
void creation_returned(const CommunicatorRef& communicator, const ncclComm_t* out, ncclResult_t result, bool grouped);
void grouped_creation_ended(const CommunicatorRef& communicator, const ncclComm_t* out, ncclResult_t result);

CommunicatorRef known_communicator(ncclComm_t handle);

// For a call that needs a ready communicator. One whose creation was not seen is adopted; null for a bad handle.
CommunicatorRef ready_communicator(ncclComm_t handle, const loader::NcclLibrary& library);

// The handle is about to be freed, and may come back as another communicator.
void forget_communicator(ncclComm_t handle);

// An operation may have gone uncounted, which would look like a mismatch with the other ranks. This flags the
// records of the communicators made so far.
void stop_comparing_ranks();

}  // namespace ncclguard::comm
