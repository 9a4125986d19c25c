#include "hooks/collective_hooks.h"

#include <utility>

#include "collective/batch.h"
#include "collective/groups.h"
#include "collective/ledger.h"
#include "comm/errors.h"
#include "hooks/gate.h"
#include "loader/heap.h"
#include "progress/rollback.h"

namespace ncclguard::hooks {
namespace {

ncclResult_t launch(NcclCall& call, collective::Batch& batch, uint32_t communicator = 0) {
  const guard::Member* first = batch.first();
  return batch.finish(first != nullptr ? call.forward(first->record.communicator, first->record.seq)
                                       : call.forward(communicator));
}

void redirect(guard::Member& member, const void** input, void** output) {
  if (!member.staging) return;
  const auto moved = [&](const void* buffer) {
    return reinterpret_cast<void*>(member.staging.moved(reinterpret_cast<uint64_t>(buffer)));
  };
  if (member.buffers.in_place || *input == *output) *input = moved(*input);
  *output = moved(*output);
  member.redirected = true;
}

// Returns whether the outermost group has ended.
bool leave(collective::Group& group) { return group.open() && --group.depth == 0; }

}  // namespace

int communicate(Call& call, const comm::Request& request, const void** input, void** output) {
  NcclCall nccl(call);
  const auto communicator = comm::ready_communicator(static_cast<ncclComm_t>(request.communicator), nccl.library);
  if (communicator == nullptr || !(g_watching_gpu || start_watching_gpu()))
    return nccl.forward(serial_of(communicator));

  // An operation that was admitted must reach its batch, so all that needs the heap comes first.
  collective::Group& group = collective::this_group();
  if (group.open()) loader::reserve_one_more(group.members);
  std::vector<guard::Member> members(1);
  guard::Member& member = members[0] = collective::admit(request, communicator, nccl.site);
  if (!collective::is_deferred(member)) {
    collective::Batch batch(std::move(members));
    redirect(*batch.first(), input, output);
    return launch(nccl, batch);
  }

  progress::Rollback refused([&] { collective::discard(member); });
  redirect(member, input, output);
  const ncclResult_t result = nccl.forward(communicator->serial, member.record.seq);
  if (comm::is_error(result)) return result;
  refused.dismiss();
  group.members.push_back(std::move(member));
  return result;
}

int start_group(Call& call) {
  const int result = call();
  if (result == ncclSuccess) ++collective::this_group().depth;
  return result;
}

// The group is left first: NcclCall needs the heap for a copy of NCCL that is new, and so has no members yet.
int end_group(Call& call) {
  collective::Group& group = collective::this_group();
  const bool outermost = leave(group);
  NcclCall nccl(call);
  if (!outermost) return nccl.forward();

  const auto created = std::exchange(group.created, {});
  collective::Batch batch(std::exchange(group.members, {}));
  const ncclResult_t result = launch(nccl, batch, created.empty() ? 0 : created[0].first->serial);
  for (const auto& [communicator, out] : created) comm::grouped_creation_ended(communicator, out, result);
  return result;
}

int simulate_group(Call& call, const void* /*estimate*/) {
  collective::Group& group = collective::this_group();
  if (leave(group)) {
    collective::discard(group.members);
    group = {};
  }
  return NcclCall(call).forward();
}

}  // namespace ncclguard::hooks
