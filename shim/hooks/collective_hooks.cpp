#include "hooks/collective_hooks.h"

#include <utility>

#include "collective/errors.h"
#include "guard/batch.h"
#include "guard/groups.h"
#include "hooks/gate.h"

namespace ncclguard::hooks {
namespace {

ncclResult_t launch_batch(NcclCall& call, std::vector<guard::Member> members, uint32_t communicator) {
  guard::Batch batch(std::move(members));
  const format::Collective* first = batch.first();
  const ncclResult_t result =
      first != nullptr ? call.forward(first->communicator, first->seq) : call.forward(communicator);
  batch.finish(result);
  return result;
}

// Returns whether the outermost group has ended.
bool leave(guard::Group& group) { return group.open() && --group.depth == 0; }

}  // namespace

int communicate(Call& call, collective::Request request, const void** input, void** output) {
  NcclCall nccl(call);
  const auto communicator = collective::ready_communicator(static_cast<ncclComm_t>(request.communicator), nccl.library);
  if (communicator == nullptr || !(g_watching_gpu || start_watching_gpu()))
    return nccl.forward(serial_of(communicator));

  std::vector<guard::Member> members;
  guard::Member& member = members.emplace_back(guard::admit(request, communicator, nccl.site));
  if (member.staging) {
    *input = request.input;
    *output = const_cast<void*>(request.output);
  }
  if (!guard::is_deferred(member)) return launch_batch(nccl, std::move(members), 0);

  const ncclResult_t result = nccl.forward(communicator->serial, member.record.seq);
  if (collective::is_error(result)) {
    guard::discard(members);
  } else {
    guard::this_group().members.push_back(std::move(member));
  }
  return result;
}

int start_group(Call& call) {
  const int result = call();
  if (result == ncclSuccess) ++guard::this_group().depth;
  return result;
}

int end_group(Call& call) {
  NcclCall nccl(call);
  guard::Group& group = guard::this_group();
  if (!leave(group)) return nccl.forward();

  const auto created = std::exchange(group.created, {});
  const ncclResult_t result =
      launch_batch(nccl, std::exchange(group.members, {}), created.empty() ? 0 : created[0].first->serial);
  for (const auto& [communicator, out] : created) collective::grouped_creation_ended(communicator, out, result);
  return result;
}

int simulate_group(Call& call, const void* /*estimate*/) {
  guard::Group& group = guard::this_group();
  if (leave(group)) {
    guard::discard(group.members);
    group = {};
  }
  return NcclCall(call).forward();
}

}  // namespace ncclguard::hooks
