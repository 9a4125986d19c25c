#include "comm/communicators.h"

#include <algorithm>
#include <cstdlib>

#include "journal/journal.h"
#include "loader/heap.h"
#include "progress/lifetime.h"
#include "runtime/identity.h"
#include "safe/system.h"

namespace ncclguard::comm {
namespace {

using format::CommunicatorState;

constexpr size_t kMaxAwaited = 4096;
constexpr size_t kMaxRegistered = 1024;

struct Awaited {
  const ncclComm_t* out;
  CommunicatorRef communicator;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<ncclComm_t, CommunicatorRef> by_handle;
  std::vector<Awaited> awaited;
};

std::atomic<uint32_t> g_last_serial{0};
std::mutex g_slots_mutex;

bool is_final(CommunicatorState state) {
  return state == CommunicatorState::kFailed || state >= CommunicatorState::kDestroyed;
}

// Only its record can show that its ranks disagreed on a collective that completed all the same.
bool is_evidence(const format::Communicator& ended) { return ended.size != 1 && ended.collectives != 0; }

format::Communicator* reuse_slot() {
  const auto order = [](const format::Communicator& ended) { return std::pair(is_evidence(ended), ended.ended); };
  format::Communicator* slot = nullptr;
  for (format::Communicator& used : journal::slots<format::Communicator>()) {
    if (safe::load(used.ended) != 0 && (slot == nullptr || order(used) < order(*slot))) slot = &used;
  }
  if (slot == nullptr || is_evidence(*slot)) journal::note_overflow(format::Communicator::kSection);
  return slot;
}

format::Communicator* store_record(const format::Communicator& record) {
  const std::lock_guard lock(g_slots_mutex);
  format::Communicator* slot = journal::claim<format::Communicator>();
  if (slot == nullptr) slot = reuse_slot();
  if (slot != nullptr) journal::commit(*slot, record, &format::Communicator::serial);
  return slot;
}

// The job may have let the variable go out of scope since.
ncclComm_t handle_at(const ncclComm_t* out) {
  ncclComm_t handle = nullptr;
  return safe::read_memory(&handle, out, sizeof(void*)) ? handle : nullptr;
}

}  // namespace

Communicator::Communicator(format::Communicator record, const loader::NcclLibrary& nccl, progress::Context* found,
                           const Communicator* parent)
    : library(nccl),
      serial(++g_last_serial),
      blocking((record.flags & format::kNonBlockingCommunicator) == 0),
      context(found),
      interrupted(parent != nullptr && !*parent->interrupted ? parent->interrupted
                                                             : std::make_shared<std::atomic<bool>>(false)),
      record_(record) {
  runtime::record_late_rank();
  record_.serial = serial;
  record_.context = found != nullptr ? found->id() : 0;
  record_.nccl_version = library.version;
  record_.library = journal::intern(library.path);
  record_.created = safe::now();
  slot_ = store_record(record_);
}

void Communicator::publish() {
  if (slot_ == nullptr || safe::load(slot_->serial) != serial) return;
  safe::store(slot_->rank, record_.rank);
  safe::store(slot_->size, record_.size);
  safe::store(slot_->context, record_.context);
  safe::store(slot_->collectives, record_.collectives);
  safe::store(slot_->hash, record_.hash);
  safe::store(slot_->state, record_.state);
  safe::store(slot_->ended, record_.ended);
}

void Communicator::set_state(CommunicatorState state) {
  update([&](format::Communicator& record) {
    record.state = state;
    if (is_final(state) && record.ended == 0) record.ended = safe::now();
  });
}

void Communicator::set_context(progress::Context* found) {
  if (found == nullptr) return;
  context = found;
  update([&](format::Communicator& record) { record.context = found->id(); });
}

void Communicator::became_ready(ncclComm_t handle) {
  format::Communicator known = record();
  if (known.state != CommunicatorState::kJoining) return;
  if (known.rank < 0 || known.size < 0) {
    if (library.size == nullptr || library.rank == nullptr || library.size(handle, &known.size) != ncclSuccess ||
        library.rank(handle, &known.rank) != ncclSuccess) {
      return;
    }
  }
  update([&](format::Communicator& record) {
    record.rank = known.rank;
    record.size = known.size;
    record.state = CommunicatorState::kReady;
  });
}

// Deregistration is not followed: a range that stays on the list only goes without staging.
void Communicator::add_registered(const Range& range) {
  const std::lock_guard lock(mutex_);
  const auto same = [&](const Range& known) { return known.address == range.address && known.bytes == range.bytes; };
  if (unlisted_ranges_ || std::any_of(registered_.begin(), registered_.end(), same)) return;
  unlisted_ranges_ =
      registered_.size() == kMaxRegistered || !loader::if_memory_allows([&] { registered_.push_back(range); });
}

bool Communicator::is_registered(const Range& range) const {
  const std::lock_guard lock(mutex_);
  return unlisted_ranges_ ||
         std::any_of(registered_.begin(), registered_.end(), [&](const Range& known) { return known.overlaps(range); });
}

bool is_non_blocking(const ncclConfig_t* config, const Communicator* parent) {
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING"); forced != nullptr && *forced != '\0') {
    char* end = nullptr;
    const long value = std::strtol(forced, &end, 0);
    if (end != forced && (value == 0 || value == 1)) return value == 0;
  }
  if (config != nullptr) return config->blocking == 0;
  return parent != nullptr && !parent->blocking;
}

void creation_returned(const CommunicatorRef& communicator, const ncclComm_t* out, ncclResult_t result, bool grouped) {
  if (result != ncclSuccess && result != ncclInProgress) {
    communicator->set_state(CommunicatorState::kFailed);
    return;
  }
  ncclComm_t handle = __atomic_load_n(out, __ATOMIC_ACQUIRE);
  if (handle != nullptr && result == ncclSuccess && !grouped) communicator->became_ready(handle);

  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.awaited, [&](const Awaited& older) { return older.out == out; });
  if (handle != nullptr) {
    registry.by_handle[handle] = communicator;
    return;
  }
  if (registry.awaited.size() == kMaxAwaited) {
    registry.awaited.erase(registry.awaited.begin());
    journal::note_overflow(format::Communicator::kSection);
  }
  registry.awaited.push_back({out, communicator});
}

void grouped_creation_ended(const CommunicatorRef& communicator, const ncclComm_t* out, ncclResult_t result) {
  if (result == ncclInProgress) return;
  ncclComm_t handle = handle_at(out);
  if (result != ncclSuccess) {
    communicator->set_state(CommunicatorState::kFailed);
  } else if (known_communicator(handle) == communicator) {
    communicator->became_ready(handle);
  }
}

CommunicatorRef known_communicator(ncclComm_t handle) {
  if (handle == nullptr) return nullptr;
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  if (const auto found = registry.by_handle.find(handle); found != registry.by_handle.end()) return found->second;
  const auto arrived = std::find_if(registry.awaited.begin(), registry.awaited.end(),
                                    [&](const Awaited& awaited) { return handle_at(awaited.out) == handle; });
  if (arrived == registry.awaited.end()) return nullptr;
  CommunicatorRef communicator = arrived->communicator;
  if (loader::if_memory_allows([&] { registry.by_handle[handle] = communicator; })) registry.awaited.erase(arrived);
  return communicator;
}

CommunicatorRef ready_communicator(ncclComm_t handle, const loader::NcclLibrary& library) {
  if (CommunicatorRef known = known_communicator(handle)) {
    known->became_ready(handle);
    return known;
  }
  // How it was configured is unknown, so it is treated as non-blocking: nothing is added to its streams.
  format::Communicator record{.state = CommunicatorState::kReady,
                              .origin = format::CommunicatorOrigin::kUnseen,
                              .flags = format::kNonBlockingCommunicator};
  if (handle == nullptr || library.size == nullptr || library.rank == nullptr ||
      library.size(handle, &record.size) != ncclSuccess || library.rank(handle, &record.rank) != ncclSuccess) {
    return nullptr;
  }
  auto adopted = std::make_shared<Communicator>(record, library, nullptr);
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  return registry.by_handle.try_emplace(handle, adopted).first->second;
}

void forget_communicator(ncclComm_t handle) {
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  if (registry.by_handle.erase(handle) != 0) return;
  std::erase_if(registry.awaited, [&](const Awaited& awaited) { return handle_at(awaited.out) == handle; });
}

void stop_comparing_ranks() {
  const std::lock_guard lock(g_slots_mutex);
  for (format::Communicator& record : journal::used_slots<format::Communicator>()) {
    safe::set_bits(record.flags, format::kMiscountedCommunicator);
  }
}

}  // namespace ncclguard::comm
