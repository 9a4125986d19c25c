#include "progress/tag_pool.h"

#include "loader/driver.h"

namespace ncclguard::progress {
namespace {

uint64_t with_head(uint64_t list, TagPool::Index head) {
  constexpr uint64_t kHeadMask = UINT16_MAX;
  return ((list | kHeadMask) + 1) | head;
}

}  // namespace

[[gnu::hot]] TagPool::Index TagPool::take(CUcontext context) {
  uint64_t list = free_.load(std::memory_order_acquire);
  while (const auto head = static_cast<Index>(list)) {
    const Index next = (*this)[head].next.load(std::memory_order_relaxed);
    if (!free_.compare_exchange_weak(list, with_head(list, next), std::memory_order_acquire)) continue;
    if (next != kNone) __builtin_prefetch(&(*this)[next], 1);
    return (*this)[head].event != nullptr ? head : make_event(head, context);
  }
  return make_tag(context);
}

[[gnu::cold, gnu::noinline]] TagPool::Index TagPool::make_tag(CUcontext context) {
  if (made_.load(std::memory_order_relaxed) >= kCapacity) return kNone;
  const uint32_t count = made_.fetch_add(1, std::memory_order_relaxed) + 1;
  return count <= kCapacity ? make_event(static_cast<Index>(count), context) : kNone;
}

// A tag whose event the driver refused goes back without one, so failures do not use the pool up.
[[gnu::cold, gnu::noinline]] TagPool::Index TagPool::make_event(Index index, CUcontext context) {
  const loader::CurrentContext current(context);
  CUevent& event = (*this)[index].event;
  if (loader::driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) return index;
  event = nullptr;
  give_back(index, index);
  return kNone;
}

void TagPool::give_back(Index first, Index last) {
  uint64_t list = free_.load(std::memory_order_relaxed);
  do {
    (*this)[last].next.store(static_cast<Index>(list), std::memory_order_relaxed);
  } while (!free_.compare_exchange_weak(list, with_head(list, first), std::memory_order_release));
}

void TagPool::forget() {
  free_.store(0);
  made_.store(0);
}

}  // namespace ncclguard::progress
