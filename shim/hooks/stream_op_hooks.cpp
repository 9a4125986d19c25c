#include "hooks/stream_op_hooks.h"

#include <span>

#include "callsite/callsite.h"
#include "hooks/checked.h"

namespace ncclguard::hooks {

// In a graph it is left out, since it cannot fault.
int external_wait(Call& call, CUstream stream, const format::AwaitedValue& awaited) {
  const progress::Target target = progress::locate(stream, call.per_thread());
  if (target.context == nullptr || target.capturing) return only_check(call);
  format::Launch record{.name = call.text(),
                        .site = callsite::here(call.text()),
                        .kind = format::LaunchKind::kExternalWait,
                        .awaited = awaited};
  return submit(call, target, record);
}

// Of several waits in one batch, the one that holds the stream up is not known.
int run_batch(Call& call, CUstream stream, unsigned count, const CUstreamBatchMemOpParams* operations,
              unsigned /*flags*/) {
  format::AwaitedValue awaited{};
  unsigned waits = 0;
  for (const CUstreamBatchMemOpParams& each : std::span(operations, operations != nullptr ? count : 0)) {
    const bool wide = each.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64;
    if (!wide && each.operation != CU_STREAM_MEM_OP_WAIT_VALUE_32) continue;
    awaited = {each.waitValue.address, wide ? each.waitValue.value64 : each.waitValue.value};
    ++waits;
  }
  if (waits == 0) return strided_fill(call, stream);
  return external_wait(call, stream, waits == 1 ? awaited : format::AwaitedValue{});
}

}  // namespace ncclguard::hooks
