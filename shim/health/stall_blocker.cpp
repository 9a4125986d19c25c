#include "health/stall_blocker.h"

#include <algorithm>

#include "journal/journal.h"
#include "safe/racy.h"

namespace ncclguard::health {
namespace {

using format::Collective;
using format::CollectiveState;
using format::Nanos;
using format::Stream;
using journal::used_slots;
using safe::load;

// How far back a look at every tick goes. One that follows a stuck stream takes the whole ring.
constexpr uint64_t kRecentCollectives = 1024;

uint64_t progress(const Stream& stream) { return std::max(load(stream.finished), load(stream.marked)); }

const Stream* stream_by_id(uint32_t id) {
  for (const Stream& stream : used_slots<Stream>()) {
    if (id != 0 && load(stream.id) == id) return &stream;
  }
  return nullptr;
}

// A wait with nothing behind it holds nothing up. An idle server may post one long before its next request.
bool only_waits(const Stream& stream) {
  return safe::racy([&] {  // the poller may be replacing it, and the next tick looks again
    return stream.held.kind == format::LaunchKind::kExternalWait && stream.held.ordinal == load(stream.tagged);
  });
}

bool is_stuck(const Stream& stream, Nanos cutoff) {
  return load(stream.id) != 0 && progress(stream) < load(stream.tagged) && load(stream.moved) <= cutoff &&
         !only_waits(stream);
}

bool may_wait_long(const Collective& collective) {
  return collective.operation == format::Operation::kRecv || collective.operation == format::Operation::kWaitSignal;
}

bool is_usable(uint32_t serial) {
  const auto communicators = used_slots<format::Communicator>();
  return std::any_of(communicators.begin(), communicators.end(), [&](const format::Communicator& communicator) {
    const format::CommunicatorState state = load(communicator.state);
    return load(communicator.serial) == serial && state != format::CommunicatorState::kAborted &&
           state != format::CommunicatorState::kFailed && state != format::CommunicatorState::kLeaked;
  });
}

template <class Wanted>
const Collective* oldest_collective(uint64_t among_newest, Wanted wanted) {
  const uint64_t newest = load(journal::section<Collective>().claimed);
  for (uint64_t seq = newest - std::min(newest, among_newest) + 1; seq <= newest; ++seq) {
    const Collective* collective = journal::find<Collective>(seq);
    if (collective != nullptr && wanted(*collective)) return collective;
  }
  return nullptr;
}

format::Incident stall_of(const Collective* collective) {
  format::Incident stall{.kind = format::IncidentKind::kStall};
  if (collective == nullptr) return stall;
  stall.collective = collective->seq;
  stall.communicator = collective->communicator;
  stall.site = collective->site;
  return stall;
}

Blocker stream_blocker(const Stream& stream, const Collective* collective) {
  Blocker blocker{Blocker::Kind::kStream, stream.id, progress(stream), stall_of(collective)};
  blocker.incident.context = stream.context;
  blocker.incident.stream = stream.id;
  blocker.incident.ordinal = collective != nullptr ? collective->ordinal : blocker.state + 1;
  if (collective == nullptr && stream.held.ordinal > blocker.state) blocker.incident.site = stream.held.site;
  return blocker;
}

std::optional<Blocker> stuck_collective(Nanos cutoff, bool standstill) {
  const Collective* collective = oldest_collective(journal::section<Collective>().capacity, [&](const Collective& one) {
    if (load(one.state) != CollectiveState::kLaunched) return false;
    if (!standstill && may_wait_long(one)) return false;
    const Stream* stream = stream_by_id(one.stream);
    return stream != nullptr && is_stuck(*stream, cutoff) && progress(*stream) < one.ordinal;
  });
  const Stream* stream = collective == nullptr ? nullptr : stream_by_id(collective->stream);
  return stream == nullptr ? std::nullopt : std::optional(stream_blocker(*stream, collective));
}

std::optional<Blocker> unlaunched_collective(Nanos cutoff) {
  const Collective* collective = oldest_collective(kRecentCollectives, [&](const Collective& one) {
    return load(one.state) == CollectiveState::kInProgress && one.time <= cutoff && is_usable(one.communicator);
  });
  if (collective == nullptr) return std::nullopt;
  return Blocker{.kind = Blocker::Kind::kUnlaunched, .incident = stall_of(collective)};
}

std::optional<Blocker> stuck_call(Nanos cutoff, std::string_view prefix) {
  for (const format::Thread& thread : used_slots<format::Thread>()) {
    const format::Text call = load(thread.call);
    const Nanos entered = load(thread.entered);
    if (load(thread.tid) == 0 || call == 0 || entered > cutoff || !journal::text(call).starts_with(prefix)) continue;
    const Blocker blocker{Blocker::Kind::kCall,
                          thread.tid,
                          entered,
                          {.kind = format::IncidentKind::kStall,
                           .call = call,
                           .site = thread.site,
                           .collective = thread.collective,
                           .communicator = thread.communicator}};
    // A thread that was entering a call may have shown the time of its previous one.
    if (!has_moved(blocker, cutoff)) return blocker;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Blocker> find_blocker(Nanos cutoff) {
  const Stream* stuck = nullptr;
  bool standstill = true;
  for (const Stream& stream : used_slots<Stream>()) {
    if (load(stream.moved) > cutoff) standstill = false;
    if (is_stuck(stream, cutoff) && (stuck == nullptr || stream.moved < stuck->moved)) stuck = &stream;
  }
  std::optional<Blocker> blocker = stuck != nullptr ? stuck_collective(cutoff, standstill) : std::nullopt;
  if (!blocker) blocker = unlaunched_collective(cutoff);
  if (!blocker) blocker = stuck_call(cutoff, "nccl");
  if (blocker || !standstill) return blocker;
  return stuck != nullptr ? stream_blocker(*stuck, nullptr) : stuck_call(cutoff, "");
}

bool has_moved(const Blocker& blocker, Nanos found) {
  if (blocker.kind == Blocker::Kind::kStream) {
    const Stream* stream = stream_by_id(blocker.id);
    if (stream == nullptr || progress(*stream) != blocker.state) return true;
    // A persistent kernel or an early receive stays where it is when the job gets going again.
    const Collective* collective = journal::find<Collective>(blocker.incident.collective);
    const auto streams = used_slots<Stream>();
    return (collective == nullptr || may_wait_long(*collective)) &&
           std::any_of(streams.begin(), streams.end(), [&](const Stream& other) {
             return load(other.moved) > found && progress(other) >= load(other.tagged);
           });
  }
  if (blocker.kind == Blocker::Kind::kUnlaunched) {
    const Collective* collective = journal::find<Collective>(blocker.incident.collective);
    return collective == nullptr || load(collective->state) != CollectiveState::kInProgress;
  }
  const auto threads = used_slots<format::Thread>();
  return std::none_of(threads.begin(), threads.end(), [&](const format::Thread& thread) {
    return load(thread.tid) == blocker.id && load(thread.call) != 0 && load(thread.entered) == blocker.state;
  });
}

bool communicator_aborted_since(Nanos time) {
  const auto communicators = used_slots<format::Communicator>();
  return std::any_of(communicators.begin(), communicators.end(), [&](const format::Communicator& communicator) {
    const Nanos ended = load(communicator.ended);
    const format::CommunicatorState state = load(communicator.state);
    if (state == format::CommunicatorState::kFailed) return ended == 0 || ended >= time;
    return (state == format::CommunicatorState::kAborted || state == format::CommunicatorState::kLeaked) &&
           ended >= time;
  });
}

bool collective_finished_after(uint64_t seq) {
  const uint64_t newer = load(journal::section<Collective>().claimed) - seq;
  return oldest_collective(std::min(newer, kRecentCollectives), [](const Collective& one) {
           const Stream* stream = load(one.state) == CollectiveState::kLaunched ? stream_by_id(one.stream) : nullptr;
           return stream != nullptr && progress(*stream) >= one.ordinal && is_usable(one.communicator);
         }) != nullptr;
}

}  // namespace ncclguard::health
