#include "guard/batch.h"

#include <algorithm>
#include <map>
#include <utility>

#include "collective/errors.h"
#include "collective/ledger.h"
#include "guard/results.h"
#include "guard/staging.h"
#include "journal/journal.h"
#include "loader/driver.h"

namespace ncclguard::guard {
namespace {

// NCCL drops an empty collective, so its stream takes no part in the launch.
bool is_dropped(const Member& member) {
  return member.record.count == 0 && collective::involves_all_ranks(member.record.operation);
}

// NCCL launches a communicator's kernel on the last stream that the group brought in.
bool leads(const Canaries& stream, std::span<const Canaries> all) {
  const auto joins = [&](const Member* member) {
    return member->communicator == stream.members()[0]->communicator && !is_dropped(*member);
  };
  return std::none_of(&stream + 1, all.data() + all.size(), [&](const Canaries& later) {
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

void ran(const std::shared_ptr<Guarded>& guarded, const format::Collective& record, const progress::Position& end) {
  count_host_checks(record);
  collective::launched(record.seq, end);
  expect_result(guarded, record, end);
  collective::offer_as_recovery(*guarded->member.communicator, end);
}

// A replay makes no NCCL call, so its collectives are entered when the graph is launched.
void count_at_each_replay(progress::Graph& graph, std::vector<std::shared_ptr<Guarded>> group) {
  graph.on_replay([group = std::move(group), id = graph.id()](const progress::Position& end) {
    uint64_t first = 0;
    for (const auto& guarded : group) {
      format::Collective record = guarded->member.record;
      record.graph = id;
      collective::enter(record, *guarded->member.communicator, first);
      first = record.group;
      ran(guarded, record, end);
    }
  });
}

progress::Position mark_end(const progress::Target& target, const format::Collective& first) {
  format::Launch launch{.site = first.site, .kind = format::LaunchKind::kCollectiveEnd};
  return progress::Submission(target, launch).finish(CUDA_SUCCESS);
}

}  // namespace

CUcontext context_handle(const Member& member) {
  const progress::Context* context = member.communicator->context;
  return context != nullptr ? context->handle.load() : nullptr;
}

Batch::Batch(std::vector<Member> members) : members_(std::move(members)) {
  for (Member& member : members_) {
    const size_t index = stream_for(member);
    streams_[index].add(member);
    progress::Stream* stream = streams_[index].target().stream;
    placements_.push_back({index, progress::end_of(stream)});
    if (!member.communicator->blocking && stream != nullptr) stream->awaited = member.record.group;
  }
  for (Canaries& stream : streams_) {
    const loader::CurrentContext current(context_handle(*stream.members()[0]));
    stream.open(members_, leads(stream, streams_));
  }
  if (!members_.empty()) progress::t_collective = members_[0].record.group;
}

size_t Batch::stream_for(const Member& member) {
  const auto known = std::find_if(streams_.begin(), streams_.end(), [&](const Canaries& stream) {
    return stream.target().handle == member.stream && context_handle(*stream.members()[0]) == context_handle(member);
  });
  if (known != streams_.end()) return known - streams_.begin();
  const loader::CurrentContext current(context_handle(member));
  streams_.emplace_back(progress::locate(member.stream, false));
  return streams_.size() - 1;
}

void Batch::finish(ncclResult_t result) {
  const bool accepted = !collective::is_error(result);
  const std::vector<progress::Position> ends = close_streams(accepted);
  progress::t_collective = 0;
  if (!accepted) {
    discard(members_);
    for (size_t i = 0; i < members_.size(); ++i) hold_until(members_[i].lease, ends[placements_[i].stream]);
    return;
  }
  record_launch(ends);
  for (const Member& member : members_) {
    if (result == ncclSuccess) collective::settle(*member.communicator, true);
  }
}

std::vector<progress::Position> Batch::close_streams(bool accepted) {
  std::vector<progress::Position> ends;
  for (Canaries& stream : streams_) {
    const Member& first = *stream.members()[0];
    const loader::CurrentContext current(context_handle(first));
    if (accepted) stream.close();
    if (!accepted && stream.target().stream != nullptr) stream.target().stream->awaited = 0;
    ends.push_back(first.communicator->blocking ? mark_end(stream.target(), first.record) : progress::Position{});
  }
  return ends;
}

void Batch::record_launch(const std::vector<progress::Position>& ends) {
  std::map<progress::Graph*, std::vector<std::shared_ptr<Guarded>>> captured;
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    const progress::Target& target = streams_[placements_[i].stream].target();
    const progress::Position& end = ends[placements_[i].stream];
    leave_staging(member, end);
    if (!member.communicator->blocking && !member.captured) {
      count_host_checks(member.record);
      collective::await_launch(member.record, *member.communicator, placements_[i].before);
      continue;
    }
    auto guarded = std::make_shared<Guarded>(member, target.context != nullptr ? target.context->id() : 0);
    if (!member.captured) {
      ran(guarded, member.record, end);
    } else if (target.capture != nullptr) {
      captured[target.capture.get()].push_back(std::move(guarded));
    }
  }
  for (auto& [graph, group] : captured) count_at_each_replay(*graph, std::move(group));
}

void discard(std::vector<Member>& members) {
  for (auto member = members.rbegin(); member != members.rend(); ++member) {
    if (!member->captured) collective::discard(member->record, *member->communicator);
    leave_staging(*member, {});
  }
}

}  // namespace ncclguard::guard
