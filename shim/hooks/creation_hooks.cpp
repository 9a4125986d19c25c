#include <algorithm>

#include "collective/copy_engines.h"
#include "collective/groups.h"
#include "comm/errors.h"
#include "comm/identity.h"
#include "guard/staging.h"
#include "hooks/communicator_hooks.h"
#include "hooks/gate.h"
#include "hooks/unwatched.h"
#include "loader/heap.h"
#include "progress/rollback.h"

namespace ncclguard::hooks {
namespace {

using comm::CommunicatorRef;
using format::CommunicatorOrigin;

constexpr int kShrinkAbort = 1;
constexpr int kMaxLocalRanks = 1024;

progress::Context* current_context() { return start_watching_gpu() ? progress::current_context() : nullptr; }

// The record exists before the call, which waits for every other rank.
CommunicatorRef begin(const NcclCall& call, format::Communicator record, const ncclConfig_t* config,
                      const CommunicatorRef& parent, progress::Context* context) {
  record.site = call.site;
  record.parent = parent != nullptr ? parent->record().id : 0;
  if (comm::is_non_blocking(config, parent.get())) record.flags = format::kNonBlockingCommunicator;
  auto communicator = std::make_shared<comm::Communicator>(record, call.library, context, parent.get());
  communicator->cta_policy = collective::cta_policy_of(config, parent.get());
  note_unwatched_imports();
  return communicator;
}

void finish(const CommunicatorRef& communicator, const ncclComm_t* out, ncclResult_t result) {
  collective::Group& group = collective::this_group();
  comm::creation_returned(communicator, out, result, group.open());
  if (comm::is_error(result)) return;
  if (group.open()) loader::if_memory_allows([&] { group.created.emplace_back(communicator, out); });
  if (progress::Context* context = communicator->context) guard::prepare_guard_context(*context);
  if (communicator->blocking) guard::reserve_staging(*communicator);
}

// The shim has lost sight of it, and a record that stayed as joining would look like a hang.
void close_record(const CommunicatorRef& communicator) {
  communicator->set_state(format::CommunicatorState::kDestroyed);
}

int create(NcclCall& call, const format::Communicator& record, const ncclComm_t* out, const ncclConfig_t* config,
           const CommunicatorRef& parent = nullptr) {
  const CommunicatorRef communicator =
      begin(call, record, config, parent, parent != nullptr ? parent->context.load() : current_context());
  progress::Rollback lost([&] { close_record(communicator); });
  const ncclResult_t result = call.forward(communicator->serial);
  // NCCL's call may have been the process's first use of the GPU.
  if (communicator->context == nullptr) communicator->set_context(current_context());
  finish(communicator, out, result);
  lost.dismiss();
  return result;
}

}  // namespace

int join(Call& call, const ncclComm_t* out, int size, const ncclUniqueId& unique, int rank,
         const ncclConfig_t* config) {
  NcclCall nccl(call);
  return create(nccl, {.id = comm::id_from_unique(unique, rank, size), .rank = rank, .size = size}, out, config);
}

int join_scalable(Call& call, const ncclComm_t* out, int size, int rank, int ids, const ncclUniqueId* uniques,
                  const ncclConfig_t* config) {
  return ids > 0 && uniques != nullptr ? join(call, out, size, uniques[0], rank, config) : plain_call(call);
}

int join_all(Call& call, const ncclComm_t* out, int size, const int* devices) {
  NcclCall nccl(call);
  if (size <= 0 || size > kMaxLocalRanks) return nccl.forward();
  format::Communicator record{.id = comm::id_for_local_ranks(), .size = size, .origin = CommunicatorOrigin::kInitAll};
  std::vector<CommunicatorRef> ranks;
  ranks.reserve(size);
  int rank = 0;
  progress::Rollback lost([&] { std::for_each(ranks.begin() + rank, ranks.end(), close_record); });
  for (; record.rank < size; ++record.rank) ranks.push_back(begin(nccl, record, nullptr, nullptr, nullptr));

  const ncclResult_t result = nccl.forward(ranks[0]->serial);
  for (; rank < size; ++rank) {
    if (start_watching_gpu())
      ranks[rank]->set_context(progress::primary_context(devices != nullptr ? devices[rank] : rank));
    finish(ranks[rank], out + rank, result);
  }
  return result;
}

int split(Call& call, ncclComm_t parent, int color, int /*key*/, const ncclComm_t* out, const ncclConfig_t* config) {
  NcclCall nccl(call);
  const CommunicatorRef from = comm::ready_communicator(parent, nccl.library);
  if (from == nullptr) return nccl.forward();
  const uint64_t id = comm::id_from_split(from->record().id, ++from->splits, color);
  if (color == NCCL_SPLIT_NOCOLOR) return nccl.forward(from->serial);
  return create(nccl, {.id = id, .rank = -1, .size = -1, .origin = CommunicatorOrigin::kSplit}, out, config, from);
}

int shrink(Call& call, ncclComm_t parent, const int* excluded, int count, const ncclComm_t* out,
           const ncclConfig_t* config, int flags) {
  NcclCall nccl(call);
  const CommunicatorRef from = comm::ready_communicator(parent, nccl.library);
  if (from == nullptr || excluded == nullptr || count <= 0) return nccl.forward(serial_of(from));
  if ((flags & kShrinkAbort) != 0) interrupt(from);
  const format::Communicator old = from->record();
  const auto below = std::count_if(excluded, excluded + count, [&](int gone) { return gone < old.rank; });
  const format::Communicator record{.id = comm::id_from_shrink(old.id, {excluded, excluded + count}, old.rank),
                                    .rank = old.rank - static_cast<int>(below),
                                    .size = old.size - count,
                                    .origin = CommunicatorOrigin::kShrink};
  return create(nccl, record, out, config, from);
}

// Old ranks know only the parent and new ones only the unique id. The root knows both, and records the link.
int grow(Call& call, ncclComm_t parent, int size, const ncclUniqueId* unique, int rank, const ncclComm_t* out,
         const ncclConfig_t* config) {
  NcclCall nccl(call);
  const CommunicatorRef from = comm::ready_communicator(parent, nccl.library);
  format::Communicator record{.id = unique != nullptr ? comm::hash_of(*unique) : 0,
                              .rank = rank,
                              .size = size,
                              .origin = CommunicatorOrigin::kGrow};
  if (from != nullptr) {
    const format::Communicator old = from->record();
    record.alias = record.id;
    record.id = comm::id_from_grow(old.id, size, old.rank);
    record.rank = old.rank;
  }
  return create(nccl, record, out, config, from);
}

}  // namespace ncclguard::hooks
