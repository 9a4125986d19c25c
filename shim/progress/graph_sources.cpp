#include "progress/graph_sources.h"

#include <algorithm>

#include "loader/driver.h"
#include "loader/heap.h"
#include "progress/lifetime.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

using loader::driver;

uint32_t owning_thread(CUstream stream) { return stream == CU_STREAM_PER_THREAD ? safe::thread_id() : 0; }

struct OpenCapture {
  CUstream origin;
  uint32_t thread;
  cuuint64_t id;
  std::shared_ptr<GraphSource> source;
};

struct Registry {
  std::mutex mutex;
  std::vector<OpenCapture> open;
  std::unordered_map<CUgraph, std::shared_ptr<GraphSource>> by_handle;
};

// 0 for a stream that is not capturing.
cuuint64_t capture_id(CUstream stream, CUgraph* graph = nullptr) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  const CUresult result = driver().capture_info(stream, &status, &id, graph, nullptr, nullptr);
  return result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id : 0;
}

CUgraphNode newest_node(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  size_t count = 0;
  const CUresult result = driver().capture_info(stream, &status, nullptr, nullptr, &nodes, &count);
  return result == CUDA_SUCCESS && count == 1 ? nodes[0] : nullptr;
}

// Null forgets the handle. The source that it held is released outside the lock.
void assign(CUgraph handle, std::shared_ptr<GraphSource> source) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  if (source != nullptr) {
    registry.by_handle[handle].swap(source);
  } else if (auto held = registry.by_handle.extract(handle)) {
    source = std::move(held.mapped());
  }
}

}  // namespace

// An operation that made no node, such as a copy of no bytes, must not rename the one before it.
void GraphSource::add(CUgraphNode node, NodeOrigin origin) {
  const std::lock_guard lock(mutex_);
  origin.collective = collectives_;
  if (node != nullptr) loader::if_memory_allows([&] { origins_.try_emplace(node, origin); });
  if (record_ != nullptr) record_->note_site(origin.site);
}

void GraphSource::captured(CUstream stream, const format::Launch& launch) {
  using format::LaunchKind;
  if (launch.kind == LaunchKind::kKernel) {
    CUcontext owner = nullptr;
    if (driver().cuStreamGetCtx(stream, &owner) != CUDA_SUCCESS || owner != context_.handle) spans_contexts_ = true;
    add(newest_node(stream), {.site = launch.site});
  } else if (launch.kind == LaunchKind::kCopy || launch.kind == LaunchKind::kMemset) {
    add(newest_node(stream), {launch.site, launch.name, {launch.transfer.destination, launch.transfer.source}});
  } else if (launch.kind == LaunchKind::kCollectiveEnd) {
    const std::lock_guard lock(mutex_);
    ++collectives_;
  }
}

void GraphSource::captured_guard(CUstream stream, format::Site collective) {
  add(newest_node(stream), {.site = collective, .is_guard = true});
}

// The node may have the handle of one that the job has destroyed.
void GraphSource::node_added(CUgraphNode node, format::Site site) {
  const std::lock_guard lock(mutex_);
  origins_[node] = {.site = site};
}

void GraphSource::on_replay(ReplayCallback callback) {
  const std::lock_guard lock(mutex_);
  callbacks_.push_back(std::move(callback));
  if (record_ != nullptr) record_->flag(format::kGraphCommunicates);
}

void GraphSource::copy_to_clone(GraphSource& clone, CUgraph clone_handle) {
  const std::scoped_lock lock(mutex_, clone.mutex_);
  clone.spans_contexts_ = spans_contexts();
  clone.collectives_ = collectives_;
  clone.callbacks_ = callbacks_;
  for (const auto& [node, origin] : origins_) {
    CUgraphNode twin = nullptr;
    if (driver().cuGraphNodeFindInClone(&twin, node, clone_handle) == CUDA_SUCCESS) clone.origins_[twin] = origin;
  }
}

NodeOrigin GraphSource::origin_of(CUgraphNode node) {
  const std::lock_guard lock(mutex_);
  const auto found = origins_.find(node);
  return found != origins_.end() ? found->second : NodeOrigin{};
}

std::vector<ReplayCallback> GraphSource::callbacks() {
  const std::lock_guard lock(mutex_);
  return callbacks_;
}

void GraphSource::open_record() {
  const std::lock_guard lock(mutex_);
  if (record_ == nullptr) record_ = std::make_shared<Graph>(context_);
}

std::shared_ptr<Graph> GraphSource::take_record(Context& context) {
  const std::lock_guard lock(mutex_);
  if (record_ == nullptr || record_taken_ || &record_->context() != &context)
    record_ = std::make_shared<Graph>(context);
  record_taken_ = true;
  return record_;
}

std::shared_ptr<GraphSource> graph_captured_by(CUstream stream) {
  const cuuint64_t id = capture_id(stream);
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  for (const OpenCapture& capture : registry.open) {
    if (capture.id == id) return capture.source;
  }
  return nullptr;
}

bool any_capture_open() {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  return !registry.open.empty();
}

std::shared_ptr<GraphSource> known_source(CUgraph graph) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.by_handle.find(graph);
  return found != registry.by_handle.end() ? found->second : nullptr;
}

std::shared_ptr<GraphSource> source_of(CUgraph graph, Context& context) {
  std::shared_ptr<GraphSource> source = known_source(graph);
  if (source == nullptr) assign(graph, source = std::make_shared<GraphSource>(context));
  return source;
}

void capture_began(Context& context, CUstream origin, bool extends) {
  CUgraph graph = nullptr;
  const cuuint64_t id = capture_id(origin, &graph);
  if (!extends) graph_destroyed(graph);
  // Nodes can be added to the graph by hand while it is being captured.
  OpenCapture capture{origin, owning_thread(origin), id, source_of(graph, context)};
  capture.source->open_record();
  capture.source->first_stream = origin;
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.open.push_back(std::move(capture));
}

void capture_ended(CUstream origin, CUgraph graph) {
  std::shared_ptr<GraphSource> captured;
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto found = std::find_if(registry.open.begin(), registry.open.end(), [&](const OpenCapture& capture) {
    return capture.origin == origin && capture.thread == owning_thread(origin);
  });
  if (found == registry.open.end()) return;
  captured = std::move(found->source);
  registry.open.erase(found);
  if (graph == nullptr) std::erase_if(registry.by_handle, [&](const auto& entry) { return entry.second == captured; });
}

void graph_destroyed(CUgraph graph) { assign(graph, nullptr); }

void graphs_destroyed(const Context& context) {
  auto& registry = for_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.by_handle, [&](const auto& entry) { return &entry.second->context() == &context; });
  std::erase_if(registry.open, [&](const OpenCapture& capture) { return &capture.source->context() == &context; });
}

}  // namespace ncclguard::progress
