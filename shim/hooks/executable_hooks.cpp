#include "hooks/executable_hooks.h"

#include <cstring>
#include <utility>

#include "callsite/callsite.h"
#include "comm/communicators.h"
#include "graph/executables.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "progress/rollback.h"
#include "safe/system.h"

namespace ncclguard::hooks {
namespace {

// Makes the call with another value for one of its arguments, or for a field that one points at.
template <class T, class Make>
int call_with(Make&& call, T& argument, std::type_identity_t<T> value) {
  const T own = std::exchange(argument, value);
  const progress::Rollback restore([&] { argument = own; });
  return call();
}

// If the driver refuses the marks, or the graph itself, the job gets the answer to its own call.
template <class Flags>
int instantiate_marked(Call& call, const CUgraphExec* handle, CUgraph& graph, Flags& flags, bool takes_flags) {
  const auto source = progress::known_source(graph);
  progress::Context* context = source != nullptr ? &source->context() : progress::current_context();
  if (context == nullptr || context->abandoned || handle == nullptr || graph == nullptr) return only_check(call);
  graph::Entry entry = graph::make_entry(graph, *context, flags);
  graph::Executable& executable = *entry.mapped();
  graph::Version version = executable.prepare(takes_flags);
  int result = CUDA_ERROR_UNKNOWN;
  if (version.marked != nullptr) {
    const auto with_marks = [&] { return call_with(call, graph, version.marked->handle()); };
    result = call_with(with_marks, flags, flags | executable.added_flags());
    if (result != CUDA_SUCCESS) executable.forgo_marks(version);
  }
  if (result != CUDA_SUCCESS) result = call();
  if (result != CUDA_SUCCESS) return checked(call, result);
  executable.instantiated(*handle, version);
  graph::enter(*handle, std::move(entry));
  return result;
}

// True if the job's graph has updated an executable without marks, which serves from now on.
bool update_stand_in(Call& call, CUgraphExec& handle, CUgraph graph, graph::Executable& executable) {
  CUgraphExec stand_in = executable.make_stand_in(graph);
  if (stand_in == nullptr) return false;
  const bool updated = call_with(call, handle, stand_in) == CUDA_SUCCESS;
  if (updated) executable.use_stand_in(stand_in);
  if (!updated) loader::driver().cuGraphExecDestroy(stand_in);
  return updated;
}

std::shared_ptr<graph::Executable> translate(CUgraphExec& handle, CUgraphNode* node = nullptr) {
  auto executable = graph::executable_of(handle);
  if (executable == nullptr) return nullptr;
  handle = executable->real_handle();
  if (node != nullptr) *node = executable->real_node(*node);
  return executable;
}

// Once the driver has taken the change, `note` gets the executable and the job's own node.
int edit_node(Call& call, CUgraphExec& handle, CUgraphNode& node, auto note) {
  CUgraphNode own = node;
  const auto executable = translate(handle, &node);
  const int result = call();
  if (result == CUDA_SUCCESS && executable != nullptr) note(*executable, own);
  return checked(call, result);
}

}  // namespace

int instantiate(Call& call, const CUgraphExec* handle, CUgraph& graph, unsigned long long& flags) {
  return instantiate_marked(call, handle, graph, flags, true);
}

int instantiate_with_params(Call& call, const CUgraphExec* handle, CUgraph& graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS* options) {
  return options != nullptr ? instantiate_marked(call, handle, graph, options->flags, true) : only_check(call);
}

int instantiate_with_log(Call& call, const CUgraphExec* handle, CUgraph& graph, const CUgraphNode* /*culprit*/,
                         const char* /*log*/, size_t /*bytes*/) {
  uint64_t none = 0;
  return instantiate_marked(call, handle, graph, none, false);
}

int update(Call& call, CUgraphExec& handle, CUgraph& graph, std::initializer_list<CUgraphNode*> culprits) {
  const format::Nanos started = safe::now();
  const auto executable = translate(handle);
  if (executable == nullptr || graph == nullptr) return only_check(call);
  graph::Version version;
  if (!loader::if_memory_allows([&] { version = executable->describe(graph); })) comm::stop_comparing_ranks();
  bool done = executable->is_updated_too_often() && update_stand_in(call, handle, graph, *executable);
  if (!done && !loader::if_memory_allows([&] { executable->prepare_update(graph, version); })) version.marked.reset();
  const bool lacks_marks = executable->has_marks() && version.marked == nullptr && !version.differs;
  done = done || (lacks_marks && update_stand_in(call, handle, graph, *executable));
  const int result = done                        ? CUDA_SUCCESS
                     : version.marked != nullptr ? call_with(call, graph, version.marked->handle())
                                                 : call();
  if (result == CUDA_SUCCESS) executable->updated(version, started);
  for (CUgraphNode* culprit : culprits) {
    if (result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE && culprit != nullptr && version.marked != nullptr) {
      *culprit = version.marked->original_of(*culprit, version.outline.value());
    }
  }
  return checked(call, result);
}

int change_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return edit_node(call, handle, node, [&](graph::Executable& it, CUgraphNode own) { it.node_changed(own, launch); });
}

int set_old_kernel_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const void* launch) {
  CUDA_KERNEL_NODE_PARAMS whole{};
  if (launch != nullptr) std::memcpy(&whole, launch, offsetof(CUDA_KERNEL_NODE_PARAMS, kern));
  return change_node(call, handle, node, &whole);
}

int set_child_node(Call& call, CUgraphExec& handle, CUgraphNode& node, CUgraph child) {
  return edit_node(call, handle, node, [&](graph::Executable& it, CUgraphNode own) { it.child_changed(own, child); });
}

int set_any_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const CUgraphNodeParams* work) {
  if (work != nullptr && work->type == CU_GRAPH_NODE_TYPE_GRAPH)
    return set_child_node(call, handle, node, work->graph.graph);
  CUDA_KERNEL_NODE_PARAMS launch{};
  const bool is_kernel = work != nullptr && work->type == CU_GRAPH_NODE_TYPE_KERNEL;
  static_assert(sizeof launch <= sizeof work->kernel);
  if (is_kernel) std::memcpy(&launch, &work->kernel, sizeof launch);
  return change_node(call, handle, node, is_kernel ? &launch : nullptr);
}

int switch_node(Call& call, CUgraphExec& handle, CUgraphNode& node, unsigned /*enabled*/) {
  if (const auto executable = translate(handle, &node)) executable->node_switched();
  return only_check(call);
}

int query_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const unsigned* /*enabled*/) {
  translate(handle, &node);
  return call();
}

int query_flags(Call& call, CUgraphExec& handle, cuuint64_t* flags) {
  const auto executable = translate(handle);
  const int result = call();
  if (result == CUDA_SUCCESS && executable != nullptr) *flags &= ~executable->added_flags();
  return result;
}

int use_executable(Call& call, CUgraphExec& handle, const void* /*argument*/) {
  translate(handle);
  return only_check(call);
}

int replay(Call& call, CUgraphExec& handle, CUstream stream) {
  const auto executable = translate(handle);
  progress::Rollback uncounted([&] {
    if (executable != nullptr && call.result().value_or(CUDA_SUCCESS) == CUDA_SUCCESS && !call.is_under_way())
      executable->replay_uncounted();
  });
  const progress::Target target = progress::locate(stream, call.per_thread());
  // After a fault nothing runs any more.
  if (executable != nullptr && executable->context().abandoned) uncounted.dismiss();
  if (target.context == nullptr) return only_check(call);
  format::Launch record{
      .name = call.text(), .site = callsite::here(0), .kind = format::LaunchKind::kGraph, .replay = {}};
  const auto graph = executable != nullptr && !target.capturing ? executable->begin_replay() : nullptr;
  if (graph == nullptr) return submit(call, target, record);
  if (target.stream != nullptr && target.stream->record->priority < 0) executable->keep_stream_priority();
  handle = executable->real_handle();

  record.replay = {graph->id(), graph->begin_replay()};
  progress::Rollback unwound([&] { graph->end_replay(false, {}); });
  const int result = submit(call, target, record);
  unwound.dismiss();
  uncounted.dismiss();
  const progress::Position position{target.stream, record.stream, record.ordinal};
  executable->replayed(position);
  graph->end_replay(result == CUDA_SUCCESS, position);
  return result;
}

int destroy_executable(Call& call, CUgraphExec handle) {
  graph::executable_destroyed(handle);
  return call();
}

}  // namespace ncclguard::hooks
