// The job's executable graphs, by the handles that it holds.
#pragma once

#include <map>
#include <memory>

#include "graph/executable.h"

namespace ncclguard::graph {

// Made before the driver's call, so that entering it afterwards cannot fail.
using Entry = std::map<CUgraphExec, std::shared_ptr<Executable>>::node_type;
Entry make_entry(CUgraph graph, progress::Context& context, uint64_t flags);
void enter(CUgraphExec handle, Entry entry);

// Null for one that the shim did not see made.
std::shared_ptr<Executable> executable_of(CUgraphExec handle);

void executable_destroyed(CUgraphExec handle);
void source_destroyed(CUgraph graph);
void executables_destroyed(const progress::Context& context);

}  // namespace ncclguard::graph
