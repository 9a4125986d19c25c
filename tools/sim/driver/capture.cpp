#include "driver/capture.h"

#include <algorithm>

#include "driver/api.h"

namespace sim {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::vector<std::shared_ptr<Capture>>& open_captures() {
  static auto* captures = new std::vector<std::shared_ptr<Capture>>;
  return *captures;
}

template <class Predicate>
void forbid_where(Predicate forbids, CUresult error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
  bool allowed = true;
  for (const auto& capture : open_captures()) {
    if (!forbids(*capture)) continue;
    capture->invalidated = true;
    allowed = false;
  }
  require(allowed, error);
}

bool orders_against(const Capture& capture, const Stream& legacy) {
  return &legacy == legacy.context->legacy.get() &&
         std::any_of(capture.streams.begin(), capture.streams.end(),
                     [&](const StreamPtr& stream) { return stream->context == legacy.context && stream->blocking(); });
}

bool all_joined(const Capture& capture) {
  const std::vector<Node>& nodes = capture.graph->nodes;
  std::vector<bool> joined(nodes.size());
  for (size_t node : capture.streams.front()->capture_tail) joined[node] = true;
  for (size_t node = nodes.size(); node-- > 0;) {
    if (!joined[node] && !nodes[node].removed) return false;
    for (size_t dependency : nodes[node].dependencies) joined[dependency] = true;
  }
  return true;
}

}  // namespace

void check_safe_for_captures() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid_where([](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void check_not_capturing(const Stream& stream) {
  forbid_where([&](const Capture& capture) { return &capture == stream.capture.get(); });
}

void check_not_capturing(const Context& context) {
  forbid_where([&](const Capture& capture) { return capture.streams.front()->context == &context; });
}

void check_legacy_use(const Stream& stream) {
  forbid_where([&](const Capture& capture) { return orders_against(capture, stream); },
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void capture_operation(Stream& stream, Operation operation) {
  require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  Capture& capture = *stream.capture;
  if (!capture.recaptured) {
    stream.capture_tail = {capture.graph->add({std::move(operation), stream.capture_tail})};
    return;
  }
  const std::vector<size_t> nodes = capture.graph->live_nodes();
  const size_t met = (*capture.recaptured)++;
  capture.invalidated = met >= nodes.size() || capture.graph->nodes[nodes[met]].dependencies != stream.capture_tail;
  require(!capture.invalidated);
  capture.graph->nodes[nodes[met]].operation = std::move(operation);
  stream.capture_tail = {nodes[met]};
}

void join_capture(const StreamPtr& stream, const std::shared_ptr<Capture>& capture, const std::vector<size_t>& nodes) {
  require(capture->open);
  forbid_where([&](const Capture& open) { return &open == capture.get() && stream == stream->context->legacy; },
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  forbid_where([&](const Capture& open) { return &open == stream->capture.get() && &open != capture.get(); },
               CUDA_ERROR_STREAM_CAPTURE_MERGE);
  if (!stream->capture) capture->streams.push_back(stream);
  stream->capture = capture;
  std::vector<size_t>& tail = stream->capture_tail;
  for (size_t node : nodes) {
    if (std::find(tail.begin(), tail.end(), node) == tail.end()) tail.push_back(node);
  }
}

void api::exchange_capture_mode(CUstreamCaptureMode* mode) { std::swap(*mode, thread_mode); }

static void open_capture(CUstream handle, CUstreamCaptureMode mode, const std::shared_ptr<Graph>& graph) {
  static cuuint64_t last_id = 0;
  StreamPtr stream = usable_stream(handle);
  require(stream != stream->context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  stream->capture.reset(new Capture{++last_id, mode, std::this_thread::get_id(), graph, {stream}});
  Graphs::table().add(graph);
  open_captures().push_back(stream->capture);
}

void api::begin_capture(CUstream handle, CUstreamCaptureMode mode) {
  open_capture(handle, mode, std::make_shared<Graph>());
}

void api::begin_recapture(CUstream handle, CUstreamCaptureMode mode, CUgraph graph, void*, void*) {
  open_capture(handle, mode, Graphs::table().at(graph));
  open_captures().back()->recaptured = 0;
  open_captures().back()->graph->user_objects.clear();
}

void api::end_capture(CUstream handle, CUgraph* graph) {
  StreamPtr stream = find_stream(handle);
  const std::shared_ptr<Capture> capture = stream->capture;
  *graph = nullptr;
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(stream == capture->streams.front(), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  const bool joined = all_joined(*capture);
  for (const StreamPtr& member : capture->streams) {
    member->capture.reset();
    member->capture_tail.clear();
  }
  const auto made = reinterpret_cast<CUgraph>(capture->graph.get());
  capture->open = false;
  capture->streams.clear();
  capture->graph.reset();
  std::erase(open_captures(), capture);
  if (capture->invalidated || !joined) Graphs::table().remove(made);
  require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  *graph = made;
}

void api::capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                       const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count) {
  StreamPtr stream = find_stream(handle);
  check_health(*stream->context);
  for (const auto& open : open_captures()) require(!orders_against(*open, *stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!stream->capture) return;
  Capture& capture = *stream->capture;
  *status = capture.invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id) *id = capture.id;
  if (graph) *graph = reinterpret_cast<CUgraph>(capture.graph.get());
  if (edges) *edges = nullptr;
  if (count) *count = stream->capture_tail.size();
  if (!nodes) return;
  capture.answered_nodes.clear();
  for (size_t node : stream->capture_tail) capture.answered_nodes.push_back(capture.graph->handle_of(node));
  *nodes = capture.answered_nodes.data();
}

void api::capture_info_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                          const CUgraphNode** nodes, size_t* count) {
  capture_info(handle, status, id, graph, nodes, nullptr, count);
}

void api::capture_info_v1(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id) {
  capture_info_v2(handle, status, id, nullptr, nullptr, nullptr);
}

void api::is_capturing(CUstream handle, CUstreamCaptureStatus* status) { capture_info_v1(handle, status, nullptr); }

}  // namespace sim
