// A context's events. Hooks take them and only the poller gives them back; neither ever waits for the other.
#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace ncclguard::progress {

class TagPool {
 public:
  using Index = uint16_t;
  static constexpr Index kNone = 0;

  // A line that another core has written takes long to fetch, so the poller writes to one tag of each batch.
  struct alignas(32) Tag {
    CUevent event = nullptr;
    uint64_t ordinal = 0;
    uint64_t launch = 0;    // Launch::seq
    uint32_t own_work = 0;  // how many of its stream's tags up to this one are `is_own_work`
    // The next free tag. In a pending one, the tag before it, so that a finished batch is a list already.
    std::atomic<Index> next{kNone};
    bool is_own_work = false;     // it follows a kernel or graph of the job's, and no collective
    bool follows_a_wait = false;  // so its work may not have begun when the tag before it has finished
  };

  // Makes an event in `context` while the pool is below its bound. kNone when there is none to be had.
  Index take(CUcontext context);
  // Tags that `next` links from `first` to `last`, in one step.
  void give_back(Index first, Index last);
  Tag& operator[](Index index) { return tags_[index - 1]; }

  // The context is gone, and its events with it.
  void forget();

 private:
  static constexpr uint32_t kCapacity = 8192;

  Index make_tag(CUcontext context);
  Index make_event(Index index, CUcontext context);

  // The free list's head in the low bits; above it a count of changes, so that a stale head is never taken for current.
  std::atomic<uint64_t> free_{0};
  std::atomic<uint32_t> made_{0};
  std::array<Tag, kCapacity> tags_;
};

}  // namespace ncclguard::progress
