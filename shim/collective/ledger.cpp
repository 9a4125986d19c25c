#include "collective/ledger.h"

#include <algorithm>

#include "journal/journal.h"
#include "loader/heap.h"
#include "progress/hash.h"
#include "safe/system.h"

namespace ncclguard::collective {
namespace {

using format::CollectiveState;
using format::Operation;
using progress::mix;

bool is_transfer(Operation operation) { return operation == Operation::kSend || operation == Operation::kRecv; }

int64_t transfer_key(const format::Collective& record) {
  return int64_t{record.peer} * 2 + (record.operation == Operation::kSend ? 1 : 0);
}

uint64_t signature(const format::Collective& record) {
  const uint64_t hash = mix(mix(record.number, static_cast<uint64_t>(record.operation)), record.peer);
  if (record.reduction == format::kNoReduction && record.element_bytes != 0) {
    return mix(hash, record.count * record.element_bytes);
  }
  return mix(mix(mix(hash, record.count), record.datatype), record.reduction);
}

void set_state(uint64_t seq, CollectiveState state) {
  if (auto* record = journal::find<format::Collective>(seq)) safe::store(record->state, state);
}

// NCCL's kernel on that stream, if it has launched one since `before`.
progress::Position kernel_after(const progress::Position& before) {
  if (!before || before.stream->id() != before.stream_id || before.stream->nccl_kernel <= before.ordinal) return {};
  return {before.stream, before.stream_id, before.stream->nccl_kernel};
}

}  // namespace

format::Collective describe(const comm::Request& request, const comm::Communicator& communicator, format::Site site) {
  return {.count = request.count,
          .input = reinterpret_cast<uint64_t>(request.input),
          .output = reinterpret_cast<uint64_t>(request.output),
          .communicator = communicator.serial,
          .datatype = request.datatype,
          .reduction = request.reduction >= ncclNumOps ? format::kUserReduction : request.reduction,
          .peer = request.peer,
          .site = site,
          .operation = request.operation,
          .element_bytes = comm::element_bytes(request.datatype)};
}

// The running hash is a sum of numbered signatures, so that a discarded operation can be taken out again.
void enter(format::Collective& record, comm::Communicator& communicator, uint64_t group) {
  communicator.update([&](format::Communicator& totals) {
    if (is_transfer(record.operation)) {
      record.number = ++communicator.transfers[transfer_key(record)];
    } else if (comm::involves_all_ranks(record.operation) && record.count != 0) {
      record.number = ++totals.collectives;
      record.hash = totals.hash += signature(record);
    }
  });
  record.time = safe::now();
  record.tid = safe::thread_id();
  record.seq = safe::add(journal::section<format::Collective>().claimed);
  record.group = group != 0 ? group : record.seq;
  journal::commit(journal::ring_slot<format::Collective>(record.seq), record, &format::Collective::seq);
}

void discard(const format::Collective& record, comm::Communicator& communicator) {
  set_state(record.seq, CollectiveState::kDiscarded);
  if (record.number == 0) return;
  communicator.update([&](format::Communicator& totals) {
    if (is_transfer(record.operation)) {
      --communicator.transfers[transfer_key(record)];
    } else {
      --totals.collectives;
      totals.hash -= signature(record);
    }
  });
}

void launched(uint64_t seq, const progress::Position& end) {
  safe::add(journal::coverage().collectives);
  auto* record = journal::find<format::Collective>(seq);
  if (record == nullptr) return;
  safe::store(record->stream, end.stream_id);
  safe::store(record->ordinal, end.ordinal);
  safe::store(record->state, CollectiveState::kLaunched);
}

void await_launch(const format::Collective& record, comm::Communicator& communicator,
                  const progress::Position& before) {
  set_state(record.seq, CollectiveState::kInProgress);
  const auto list = [&](format::Communicator&) { communicator.in_progress.push_back({record.seq, before}); };
  if (!loader::if_memory_allows([&] { communicator.update(list); })) launched(record.seq, {});
}

void settle(comm::Communicator& communicator, bool succeeded) {
  if (communicator.blocking) return;
  std::vector<comm::Communicator::Unlaunched> members;
  communicator.update([&](format::Communicator&) { members.swap(communicator.in_progress); });

  // One kernel, on the first of a group's streams, serves all its members.
  progress::Position kernel;
  for (const auto& member : members) {
    if (!kernel) kernel = kernel_after(member.before);
    if (member.before) member.before.stream->awaited = 0;
  }
  for (const auto& member : members) {
    if (!succeeded) {
      set_state(member.seq, CollectiveState::kDiscarded);
    } else if (kernel || !member.before) {
      launched(member.seq, kernel);
    } else {
      launched(member.seq,
               {member.before.stream, member.before.stream_id, safe::load(member.before.stream->record->tagged)});
    }
  }
}

}  // namespace ncclguard::collective
