// Instantiating, changing and replaying executable graphs.
#pragma once

#include <cuda.h>

#include <initializer_list>

#include "hooks/checked.h"

namespace ncclguard::hooks {

int instantiate(Call& call, const CUgraphExec* handle, CUgraph& graph, unsigned long long& flags);
int instantiate_with_params(Call& call, const CUgraphExec* handle, CUgraph& graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS* options);
int instantiate_with_log(Call& call, const CUgraphExec* handle, CUgraph& graph, const CUgraphNode* culprit,
                         const char* log, size_t bytes);

// `culprits` are where the driver names the nodes that stand in the way. Any may be null.
int update(Call& call, CUgraphExec& handle, CUgraph& graph, std::initializer_list<CUgraphNode*> culprits);
inline int update_executable(Call& call, CUgraphExec& handle, CUgraph& graph, CUgraphNode* culprit, void* /*result*/) {
  return update(call, handle, graph, {culprit});
}
inline int update_executable(Call& call, CUgraphExec& handle, CUgraph& graph, CUgraphExecUpdateResultInfo* result) {
  return result != nullptr ? update(call, handle, graph, {&result->errorNode, &result->errorFromNode})
                           : update(call, handle, graph, {});
}

// `launch` is the node's new work if that is a kernel.
int change_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const CUDA_KERNEL_NODE_PARAMS* launch);
int set_node(Call& call, CUgraphExec& handle, CUgraphNode& node, auto...) {
  return change_node(call, handle, node, nullptr);
}
// It has the start of CUDA_KERNEL_NODE_PARAMS.
int set_old_kernel_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const void* launch);
int set_child_node(Call& call, CUgraphExec& handle, CUgraphNode& node, CUgraph child);
int set_any_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const CUgraphNodeParams* work);
int switch_node(Call& call, CUgraphExec& handle, CUgraphNode& node, unsigned enabled);
int query_node(Call& call, CUgraphExec& handle, CUgraphNode& node, const unsigned* enabled);

int query_flags(Call& call, CUgraphExec& handle, cuuint64_t* flags);
int use_executable(Call& call, CUgraphExec& handle, const void* argument);
int replay(Call& call, CUgraphExec& handle, CUstream stream);
int destroy_executable(Call& call, CUgraphExec handle);

}  // namespace ncclguard::hooks
