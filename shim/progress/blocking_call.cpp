#include "progress/blocking_call.h"

#include <algorithm>
#include <utility>

#include "journal/journal.h"
#include "progress/lifetime.h"
#include "runtime/arming.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

// These slots are lent for one call at a time, to threads that found all the others held.
constexpr size_t kLentSlots = 256;

std::span<format::Thread> all_slots() { return journal::slots<format::Thread>(); }

struct ThreadSlot {
  format::Thread* record = nullptr;

  // Holds a slot for the life of the thread, if one is free.
  ThreadSlot() { take(all_slots().first(all_slots().size() - kLentSlots)); }
  ThreadSlot(const ThreadSlot&) = delete;
  ThreadSlot& operator=(const ThreadSlot&) = delete;
  ~ThreadSlot() {
    if (record != nullptr && runtime::armed()) give_back();
  }

  bool take(std::span<format::Thread> slots) {
    const auto found = std::ranges::find_if(slots, [](format::Thread& slot) {
      return safe::load(slot.tid) == 0 && safe::replace(slot.tid, 0, safe::thread_id());
    });
    if (found == slots.end()) return false;
    record = &*found;
    safe::raise_to(journal::section<format::Thread>().claimed, record - all_slots().data() + 1);
    return true;
  }

  void give_back() {
    safe::store(record->call, 0);
    safe::store(std::exchange(record, nullptr)->tid, 0);
  }
};

}  // namespace

BlockingCall::BlockingCall(format::Text call, format::Site site, uint32_t communicator, uint64_t collective) {
  ThreadSlot& slot = for_thread<ThreadSlot>();
  if (slot.record == nullptr) {
    lent_ = slot.take(all_slots().last(kLentSlots));
    if (!lent_) journal::note_overflow(format::Thread::kSection);
  }
  format::Thread* record = slot.record;
  if (record == nullptr || safe::load(record->call) != 0) return;
  record_ = record;
  safe::store(record->entered, safe::now());
  safe::store(record->site, site);
  safe::store(record->communicator, communicator);
  safe::store(record->collective, collective);
  safe::store(record->call, call);
}

BlockingCall::~BlockingCall() {
  if (record_ != nullptr) safe::store(record_->call, 0);
  if (lent_) for_thread<ThreadSlot>().give_back();
}

}  // namespace ncclguard::progress
