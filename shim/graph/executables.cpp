#include "graph/executables.h"

#include <algorithm>

#include "progress/lifetime.h"

namespace ncclguard::graph {
namespace {

using Executables = std::map<CUgraphExec, std::shared_ptr<Executable>>;

// An executable calls the driver as it ends, so none ends under the lock.
struct Registry {
  std::mutex mutex;
  Executables by_handle;
};

}  // namespace

Entry make_entry(CUgraph graph, progress::Context& context, uint64_t flags) {
  Executables one{{nullptr, std::make_shared<Executable>(graph, context, flags)}};
  return one.extract(one.begin());
}

void enter(CUgraphExec handle, Entry entry) {
  entry.key() = handle;
  Entry stale;
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  stale = registry.by_handle.extract(handle);
  registry.by_handle.insert(std::move(entry));
}

std::shared_ptr<Executable> executable_of(CUgraphExec handle) {
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.by_handle.find(handle);
  return found != registry.by_handle.end() ? found->second : nullptr;
}

void executable_destroyed(CUgraphExec handle) {
  Entry ended;
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  ended = registry.by_handle.extract(handle);
}

void source_destroyed(CUgraph graph) {
  const auto next = [&]() -> std::shared_ptr<Executable> {
    auto& registry = progress::for_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    const auto found = std::ranges::find_if(registry.by_handle, [&](auto& it) { return it.second->source() == graph; });
    return found != registry.by_handle.end() ? found->second : nullptr;
  };
  while (const auto executable = graph != nullptr ? next() : nullptr) executable->source_destroyed();
}

void executables_destroyed(const progress::Context& context) {
  Executables ended;
  auto& registry = progress::for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  for (auto place = registry.by_handle.begin(); place != registry.by_handle.end();) {
    const auto each = place++;
    if (&each->second->context() != &context) continue;
    each->second->context_destroyed();
    ended.insert(registry.by_handle.extract(each));
  }
}

}  // namespace ncclguard::graph
