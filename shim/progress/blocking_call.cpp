#include "progress/blocking_call.h"

#include <algorithm>

#include "incident/incident.h"
#include "journal/journal.h"
#include "progress/lifetime.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

bool take(format::Thread& record) {
  uint32_t vacant = 0;
  return __atomic_compare_exchange_n(&record.tid, &vacant, safe::thread_id(), false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED);
}

// Holds a slot of the table for the life of the thread.
struct ThreadSlot {
  format::Thread* record = nullptr;

  ThreadSlot() {
    const auto slots = journal::slots<format::Thread>();
    const auto found = std::find_if(slots.begin(), slots.end(), take);
    if (found == slots.end()) return;
    record = &*found;
    safe::raise_to(journal::section<format::Thread>().claimed, found - slots.begin() + 1);
  }
  ThreadSlot(const ThreadSlot&) = delete;
  ThreadSlot& operator=(const ThreadSlot&) = delete;
  ~ThreadSlot() {
    if (record == nullptr || !incident::armed()) return;
    safe::store(record->call, 0);
    safe::store(record->tid, 0);
  }
};

}  // namespace

BlockingCall::BlockingCall(format::Text call, format::Site site, uint32_t communicator, uint64_t collective) {
  format::Thread* record = for_thread<ThreadSlot>().record;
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
}

}  // namespace ncclguard::progress
