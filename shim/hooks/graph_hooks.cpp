#include "hooks/graph_hooks.h"

#include "callsite/callsite.h"
#include "progress/rollback.h"

namespace ncclguard::hooks {

int open_capture(Call& call, CUstream stream, bool extends) {
  // This sets the context up, which is best done before the capture forbids it.
  const progress::Target target = progress::locate(stream, call.per_thread());
  const int result = call();
  if (result == CUDA_SUCCESS && target.context != nullptr) {
    progress::capture_began(*target.context, target.handle, extends);
  }
  return checked(call, result);
}

int end_capture(Call& call, CUstream stream, const CUgraph* graph) {
  const int result = call();
  if (!progress::locate(stream, call.per_thread()).capturing) {
    progress::capture_ended(progress::explicit_stream(stream, call.per_thread()),
                            result == CUDA_SUCCESS && graph != nullptr ? *graph : nullptr);
  }
  return checked(call, result);
}

int replay(Call& call, CUgraphExec executable, CUstream stream) {
  const progress::Target target = progress::locate(stream, call.per_thread());
  if (target.context == nullptr) return only_check(call);
  format::Launch record{
      .name = call.text(), .site = callsite::here(0), .kind = format::LaunchKind::kGraph, .replay = {}};
  const auto graph = target.capturing ? nullptr : progress::graph_of(executable);
  if (graph == nullptr) return submit(call, target, record);

  record.replay = {graph->id(), graph->begin_replay()};
  progress::Rollback unwound([&] { graph->end_replay(false, {}); });
  const int result = submit(call, target, record);
  unwound.dismiss();
  graph->end_replay(result == CUDA_SUCCESS, {target.stream, record.stream, record.ordinal});
  return result;
}

int destroy_graph(Call& call, const void* graph_or_executable) {
  progress::graph_destroyed(graph_or_executable);
  return call();
}

}  // namespace ncclguard::hooks
