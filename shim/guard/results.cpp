#include "guard/results.h"

#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "guard/breaches.h"
#include "guard/damage.h"
#include "journal/journal.h"
#include "loader/heap.h"
#include "progress/lifetime.h"
#include "progress/time_spent.h"
#include "safe/system.h"

namespace ncclguard::guard {
namespace {

using format::Check;

// As many as the journal keeps records of. Only a stream that has stopped gets there.
constexpr size_t kMaxExpected = 16384;

struct Expected {
  std::shared_ptr<Guarded> guarded;
  uint64_t seq;
  uint64_t run;
  progress::Position end;
};

struct Found {
  format::Collective operation;
  uint32_t context;
  format::Breach breach;
};

struct Queues {
  std::mutex mutex;
  std::map<uint32_t, std::deque<Expected>> by_stream;  // each in the order of its stream
  std::mutex reporting;  // so that a thread which has waited for the GPU finds its breach reported, not about to be
};

std::atomic<bool> g_expecting{false};

uint16_t checks_made(const Probe& probe, uint64_t result, bool interrupted) {
  uint16_t checks = 0;
  const auto add = [&](Check check, bool made) { checks |= made ? format::bit(check) : 0; };
  add(Check::kRedZone, (result & kSawZone) != 0);
  add(Check::kInputCanary, probe.input.bytes != 0);
  add(Check::kOutputCanary, probe.output.bytes != 0 && !interrupted);
  add(Check::kBorrowedBands, probe.borrowed[0].bytes + probe.borrowed[1].bytes != 0);
  add(Check::kStagingBands, probe.staged.bytes != 0);
  add(Check::kNanScan, (probe.flags & kScanned) != 0);
  add(Check::kNanSample, probe.sampled.bytes != 0);
  return checks;
}

void count_checks(uint16_t checks) {
  for (uint32_t check = 0; check < format::kCheckCount; ++check) {
    if ((checks >> check & 1) != 0) safe::add(journal::coverage().checks[check]);
  }
}

uint64_t nan_offset(const Member& member, uint64_t place) {
  const uint64_t part = place >> 32;
  const uint64_t within = static_cast<uint32_t>(place);
  const uint64_t bytes = member.buffers.input.bytes;
  const uint64_t element = member.probe.nan.element_bytes;
  if (member.probe.sampled.bytes == 0) return part * chunk_bytes(bytes) + within * element;
  return (sample_offset(bytes, static_cast<unsigned>(part)) + within) / element * element;
}

// A job may train on NaNs for hours.
void keep_first_nan(const format::Collective& record) {
  format::FirstNan& kept = journal::slots<format::FirstNan>()[0];
  const format::Collective& first = kept.call;
  if ((record.flags & format::kInputHasNan) == 0) {
    const bool same = first.communicator == record.communicator && first.count == record.count &&
                      first.operation == record.operation && first.site == record.site;
    if (kept.seq != 0 && same) safe::store(kept.seq, 0);
  } else if (kept.seq == 0 && record.count > format::kLargestScalars) {
    format::FirstNan copy{.call = record};
    copy.call.checked = safe::now();
    journal::append(copy);
  }
}

void store_result(format::Collective& record, const Member& member, const Answer& answer, uint64_t result,
                  uint16_t checks) {
  uint16_t flags = (member.probe.flags & kSwept) != 0 ? format::kWholeDigest : 0;
  if ((result & kSawBorrowedChange) != 0) flags |= format::kBorrowedChanged;
  if ((result & kSawNan) != 0) {
    record.nan_offset = nan_offset(member, safe::load(answer.first_nan));
    flags |= format::kInputHasNan;
  }
  safe::store(record.digest, static_cast<uint32_t>(result));
  safe::set_bits(record.flags, flags);
  safe::set_bits(record.checks, checks);
  if ((checks & (format::bit(Check::kNanScan) | format::bit(Check::kNanSample))) != 0) keep_first_nan(record);
}

void read_answer(const Expected& expected, format::Collective* record, std::vector<Found>& found) {
  Guarded& guarded = *expected.guarded;
  const Member& member = guarded.member;
  const Answer* answer = member.lease != nullptr ? member.lease->answer() : nullptr;
  if (answer == nullptr || member.communicator == nullptr) return;  // the latter only holds its lease

  const uint32_t damaged_run = safe::load(answer->damaged_run);
  if (damaged_run != 0 && damaged_run <= expected.run && !guarded.reported) {
    found.reserve(found.size() + kDamageKinds);
    for (const format::Breach& breach : breaches_in(*answer, member)) {
      found.push_back({record != nullptr ? *record : member.record, guarded.context, breach});
    }
    guarded.reported = true;
  }

  const uint64_t result = safe::load(answer->results[expected.run % kRecentRuns]);
  if ((result & kWritten) == 0) return;
  const uint64_t ahead = ((result >> kRunShift) - expected.run) & kRunMask;
  const uint64_t next = safe::load(answer->results[(guarded.runs + 1) % kRecentRuns]);
  if ((next & kWritten) != 0 && next >> kRunShift == ((guarded.runs + 1) & kRunMask)) guarded.trusted = false;

  // A later replay may have taken this one's word: its damage has been seen, but its digest is lost.
  const bool own = ahead == 0 && guarded.trusted;
  const uint16_t checks = checks_made(member.probe, result, *member.communicator->interrupted || !own);
  count_checks(checks);
  if (own && record != nullptr) store_result(*record, member, *answer, result, checks);
}

// The closing kernel's word can arrive before the poller has seen the tag behind it.
bool has_finished(const Expected& expected) {
  if (expected.end.finished()) return true;
  const Member& member = expected.guarded->member;
  const Answer* answer = member.lease != nullptr ? member.lease->answer() : nullptr;
  if (answer == nullptr) return false;
  const uint64_t result = safe::load(answer->results[expected.run % kRecentRuns]);
  return (result & kWritten) != 0 && result >> kRunShift == (expected.run & kRunMask);
}

// By the GPU's timer, where the guard kernels ran.
std::optional<format::Nanos> duration_of(const Expected& expected) {
  const Member& member = expected.guarded->member;
  const Answer* answer = member.lease != nullptr ? member.lease->answer() : nullptr;
  const uint64_t word = answer != nullptr ? safe::load(answer->durations[expected.run % kRecentRuns]) : 0;
  return word >> kRunShift == (expected.run & kRunMask) ? std::optional(word & kLongestDuration) : std::nullopt;
}

// Inside a graph the poller sees none of the kernels, so only the timer tells a wait there from the job's own work.
void count_wait(const Expected& expected, const format::Collective& record, format::Nanos now) {
  const Member& member = expected.guarded->member;
  const std::optional<format::Nanos> duration = duration_of(expected);
  if (!member.captured) return progress::count_wait(duration.value_or(now - std::min(now, record.time)));
  duration && !member.on_side_branch ? progress::count_wait_in_graph(*duration) : progress::count_unmeasured_wait();
}

// Where the heap runs out, the operation stays in its queue for a later look.
void read_finished(std::deque<Expected>& queue, std::vector<Found>& found) {
  const format::Nanos now = safe::now();
  // A group's members run together.
  for (uint64_t counted_group = 0; !queue.empty() && has_finished(queue.front()); queue.pop_front()) {
    auto* record = journal::find<format::Collective>(queue.front().seq);
    if (!loader::if_memory_allows([&] { read_answer(queue.front(), record, found); })) return;
    if (record == nullptr) continue;
    if (std::exchange(counted_group, record->group) != record->group) count_wait(queue.front(), *record, now);
    safe::store(record->checked, now);
  }
}

void enqueue(Expected expected) {
  auto& queues = progress::for_process<Queues>();
  const std::lock_guard lock(queues.mutex);
  expected.run = ++expected.guarded->runs;
  if (!expected.end) return;
  std::deque<Expected>& queue = queues.by_stream[expected.end.stream_id];
  // A captured operation's lease lives on with its graph; any other must stay until its kernels have run.
  const Member& member = expected.guarded->member;
  if (queue.size() < kMaxExpected || (member.lease != nullptr && !member.lease->captured)) {
    queue.push_back(std::move(expected));
  } else if (member.lease != nullptr) {
    safe::add(journal::coverage().skips[static_cast<size_t>(format::Skip::kNoRoom)]);
  }
  g_expecting = true;
}

// Nobody will learn when its kernels have run. Those of a graph check for themselves that the slot is still theirs.
void retire(const std::shared_ptr<Lease>& lease) {
  if (lease != nullptr && !lease->captured) lease->retired = true;
}

}  // namespace

void expect_result(const std::shared_ptr<Guarded>& guarded, const format::Collective& record,
                   const progress::Position& end) {
  if (!loader::if_memory_allows([&] { enqueue({guarded, record.seq, 0, end}); })) retire(guarded->member.lease);
}

void hold_until(const std::shared_ptr<Lease>& lease, const progress::Position& end) {
  const auto hold = [&] { enqueue({std::make_shared<Guarded>(Member{.lease = lease}, 0), 0, 0, end}); };
  if (lease != nullptr && !loader::if_memory_allows(hold)) retire(lease);
}

void collect_results() {
  if (!g_expecting) return;
  auto& queues = progress::for_process<Queues>();
  const std::lock_guard reporting(queues.reporting);
  std::vector<Found> found;
  {
    const std::lock_guard lock(queues.mutex);
    for (auto& [stream, queue] : queues.by_stream) read_finished(queue, found);
    std::erase_if(queues.by_stream, [](const auto& entry) { return entry.second.empty(); });
  }
  for (const Found& each : found) report_breach(each.operation, each.context, each.breach);
  const std::lock_guard lock(queues.mutex);
  g_expecting = !queues.by_stream.empty();
}

}  // namespace ncclguard::guard
