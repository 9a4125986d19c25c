// The guard kernels and their memory in one context.
#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <vector>

#include "guard/probe.h"
#include "progress/contexts.h"

namespace ncclguard::guard {

class GuardContext;

// One operation's share of the guard context's memory, given back when the lease ends.
class Lease {
 public:
  Lease(GuardContext& guard_context, uint32_t slot, uint32_t owner, bool captured);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // Null once the context has gone.
  [[nodiscard]] const Answer* answer() const;

  GuardContext& guard_context;
  const uint32_t slot;
  const uint32_t owner;
  const bool captured;
  bool retired = false;  // its slot is never given back
};

struct ProbeKernels {
  CUfunction single = nullptr;
  CUfunction group = nullptr;
};

class GuardContext {
 public:
  // Null when every slot is taken. Captured operations keep theirs as long as their graph lives, so they get only some.
  std::shared_ptr<Lease> lease(bool captured);

  [[nodiscard]] GuardMemory memory() const;
  [[nodiscard]] Sweeps* sweeps(const Lease& lease) const { return sweeps_ + lease.slot; }
  [[nodiscard]] const uint32_t* owner_word(const Lease& lease) const;

  // The job was refused that many bytes in this context, which is current. If the guard context's memory can make the
  // difference and no operation is in flight, it is freed for good. Returns whether it was.
  bool yield_memory(size_t wanted);

  ProbeKernels open;
  ProbeKernels close;
  CUfunction sweep = nullptr;

 private:
  friend class Lease;
  friend void prepare_guard_context(progress::Context& context);
  friend GuardContext* guard_context_of(const progress::Context& context);

  bool load(progress::Context& context);

  const progress::Context* context_ = nullptr;
  std::atomic<uint32_t> ready_for_{0};  // the context's id
  uint32_t tried_for_ = 0;
  progress::PinnedMemory answers_;
  Scratch* scratch_ = nullptr;
  Sweeps* sweeps_ = nullptr;

  std::mutex mutex_;
  std::vector<uint32_t> free_;
  uint32_t captured_ = 0;
  uint32_t last_owner_ = 0;
};

// Call when a communicator is made. Loading a kernel can wait for running ones, so it must not be left until a
// collective may be waiting for this very thread.
void prepare_guard_context(progress::Context& context);

// Null where the kernels are not loaded.
GuardContext* guard_context_of(const progress::Context& context);

}  // namespace ncclguard::guard
