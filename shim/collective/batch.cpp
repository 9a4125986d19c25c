#include "collective/batch.h"

#include <algorithm>
#include <map>
#include <utility>

#include "collective/ledger.h"
#include "comm/errors.h"
#include "guard/joins.h"
#include "guard/results.h"
#include "guard/staging.h"
#include "incident/incident.h"
#include "journal/journal.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "options/options.h"

namespace ncclguard::collective {
namespace {

// NCCL launches a communicator's kernel on the last stream that the group brought in.
bool leads(const guard::Canaries& stream, std::span<const guard::Canaries> all) {
  const auto joins = [&](const guard::Member* member) {
    return member->communicator == stream.members()[0]->communicator && !guard::is_dropped(*member);
  };
  return std::none_of(&stream + 1, all.data() + all.size(), [&](const guard::Canaries& later) {
    return std::any_of(later.members().begin(), later.members().end(), joins);
  });
}

void count_host_checks(const format::Collective& record) {
  format::Coverage& coverage = journal::coverage();
  constexpr auto kExtent = format::Check::kExtent;
  if ((record.checks & format::bit(kExtent)) != 0) safe::add(coverage.checks[static_cast<size_t>(kExtent)]);
  if (record.skipped == format::Skip::kNone) return;
  safe::add(coverage.skips[static_cast<size_t>(record.skipped)]);
  if (auto* stored = journal::find<format::Collective>(record.seq)) safe::store(stored->skipped, record.skipped);
}

void count_launch(const guard::Member& member, const format::Collective& record, const progress::Position& end) {
  count_host_checks(record);
  launched(record.seq, end);
  comm::offer_as_recovery(*member.communicator, end);
}

std::shared_ptr<guard::Guarded> guarded_on(const progress::Target& target, const guard::Member& member) {
  return std::make_shared<guard::Guarded>(member, target.context != nullptr ? target.context->id() : 0);
}

// A replay makes no NCCL call, so its collectives are entered when the graph is launched.
void count_at_each_replay(progress::GraphSource& graph, std::vector<std::shared_ptr<guard::Guarded>> group) {
  graph.on_replay([group = std::move(group)](uint32_t id, const progress::Position& end) {
    uint64_t first = 0;
    for (const auto& guarded : group) {
      format::Collective record = guarded->member.record;
      record.graph = id;
      enter(record, *guarded->member.communicator, first);
      first = record.group;
      count_launch(guarded->member, record, end);
      guard::expect_result(guarded, record, end);
    }
  });
}

progress::Position mark_end(const progress::Target& target, const guard::Member& first) {
  if (!first.communicator->blocking) return {};
  format::Launch launch{.site = first.record.site, .kind = format::LaunchKind::kCollectiveEnd};
  return progress::Submission(target, launch).finish(CUDA_SUCCESS);
}

}  // namespace

Batch::Batch(std::vector<guard::Member> members) : members_(std::move(members)) {
  const bool may_join = options::get().canary == format::CanaryMode::kOff || guard::find_stream_sets(members_);
  if (!may_join || !join()) {
    for (guard::Member& member : members_) {
      member.skip(format::Skip::kNoRoom);
      member.input_memory = member.output_memory = std::nullopt;
    }
  }
  for (guard::Member& member : members_) {
    if (!member.staging) continue;
    const loader::CurrentContext current(guard::context_handle(member));
    copied_ &= guard::copy_into_staging(member);
  }
  if (!loader::if_memory_allows([&] { sort_by_stream(); })) streams_.clear();
  for (guard::Canaries& stream : streams_) {
    const loader::CurrentContext current(guard::context_handle(*stream.members()[0]));
    stream.open(members_, leads(stream, streams_));
    for (const guard::Member* member : stream.members()) {
      if (member->communicator->blocking || stream.target().stream == nullptr) continue;
      stream.target().stream->awaited = member->record.group;
    }
  }
  if (!members_.empty()) progress::t_collective = members_[0].record.group;
}

Batch::~Batch() {
  if (finished_) return;
  progress::t_collective = 0;
  for (const guard::Canaries& stream : streams_) {
    for (guard::Member* member : stream.members()) member->end = progress::next_on(stream.target().stream);
  }
  discard_all();
}

// Without the join, a check could race with the job's own work, and so could the copies of a staging buffer.
bool Batch::join() {
  if (guard::join_streams(members_)) return true;
  for (guard::Member& member : members_) member.skip(format::Skip::kNoKernels);
  copied_ &= std::ranges::none_of(members_, &guard::Member::redirected);
  return false;
}

void Batch::sort_by_stream() {
  for (guard::Member& member : members_) {
    const size_t index = stream_for(member);
    streams_[index].add(member);
    placements_.push_back({index, progress::end_of(streams_[index].target().stream)});
  }
}

size_t Batch::stream_for(const guard::Member& member) {
  const auto known = std::find_if(streams_.begin(), streams_.end(), [&](const guard::Canaries& stream) {
    return stream.target().handle == member.stream &&
           guard::context_handle(*stream.members()[0]) == guard::context_handle(member);
  });
  if (known != streams_.end()) return known - streams_.begin();
  const loader::CurrentContext current(guard::context_handle(member));
  streams_.emplace_back(progress::locate(member.stream, false));
  return streams_.size() - 1;
}

ncclResult_t Batch::finish(ncclResult_t result) {
  finished_ = true;
  const bool accepted = !comm::is_error(result);
  if (streams_.empty()) close_unsorted(accepted);
  close_streams(accepted);
  progress::t_collective = 0;
  if (accepted && !join()) {
    for (guard::Member& member : members_) guard::hold_until(std::exchange(member.lease, nullptr), member.end);
  }
  if (!accepted) {
    discard_all();
    return result;
  }
  record_launch();
  if (!loader::if_memory_allows([&] { record_captured(); })) comm::stop_comparing_ranks();
  for (const guard::Member& member : members_) {
    if (result == ncclSuccess) settle(*member.communicator, true);
  }
  if (copied_) return result;
  static std::atomic_flag warned;
  if (!incident::sticky_error_seen() && !warned.test_and_set()) {
    options::warn("the driver refused a copy for NCCLGUARD_CANARY=strict, so a collective returns an error");
  }
  return ncclUnhandledCudaError;
}

void Batch::close_streams(bool accepted) {
  for (guard::Canaries& stream : streams_) {
    const guard::Member& first = *stream.members()[0];
    const loader::CurrentContext current(guard::context_handle(first));
    if (accepted) copied_ &= stream.close();
    const progress::Position end = mark_end(stream.target(), first);
    for (guard::Member* member : stream.members()) member->end = end;
  }
}

void Batch::close_unsorted(bool accepted) {
  for (guard::Member& member : members_) {
    const loader::CurrentContext current(guard::context_handle(member));
    if (accepted) copied_ &= guard::copy_out_of_staging(member);
    member.end = mark_end(progress::locate(member.stream, false), member);
    member.skip(format::Skip::kNoRoom);
    if (member.captured) comm::stop_comparing_ranks();
  }
}

void Batch::record_launch() {
  for (size_t i = 0; i < members_.size(); ++i) {
    const guard::Member& member = members_[i];
    guard::leave_staging(member);
    if (member.captured) continue;
    if (!member.communicator->blocking) {
      count_host_checks(member.record);
      const progress::Position before = streams_.empty() ? progress::Position{} : placements_[i].before;
      await_launch(member.record, *member.communicator, before);
      continue;
    }
    count_launch(member, member.record, member.end);
    if (streams_.empty()) continue;
    const progress::Target& target = streams_[placements_[i].stream].target();
    if (!loader::if_memory_allows(
            [&] { guard::expect_result(guarded_on(target, member), member.record, member.end); })) {
      guard::hold_until(member.lease, member.end);
    }
  }
}

void Batch::record_captured() {
  if (streams_.empty()) return;
  std::map<progress::GraphSource*, std::vector<std::shared_ptr<guard::Guarded>>> captured;
  for (size_t i = 0; i < members_.size(); ++i) {
    const progress::Target& target = streams_[placements_[i].stream].target();
    if (members_[i].captured && target.capture != nullptr) {
      members_[i].on_side_branch = target.handle != target.capture->first_stream;
      captured[target.capture.get()].push_back(guarded_on(target, members_[i]));
    }
  }
  for (auto& [graph, group] : captured) count_at_each_replay(*graph, std::move(group));
}

void Batch::discard_all() {
  for (const guard::Canaries& stream : streams_) {
    if (stream.target().stream != nullptr) stream.target().stream->awaited = 0;
  }
  discard(members_);
  for (const guard::Member& member : members_) guard::hold_until(member.lease, member.end);
}

void discard(const guard::Member& member) {
  if (!member.captured) discard(member.record, *member.communicator);
  guard::leave_staging(member);
}

void discard(std::span<const guard::Member> members) {
  for (auto member = members.rbegin(); member != members.rend(); ++member) discard(*member);
}

}  // namespace ncclguard::collective
