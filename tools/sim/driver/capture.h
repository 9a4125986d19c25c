// Stream capture.
#pragma once

#include "driver/graphs.h"

namespace sim {

struct Capture {
  cuuint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  std::shared_ptr<Graph> graph;
  std::vector<StreamPtr> streams;  // the first is where it began
  bool open = true;
  bool invalidated = false;
  std::optional<size_t> recaptured;         // in a recapture, how many of the graph's nodes it has met again
  std::vector<CUgraphNode> answered_nodes;  // storage for cuStreamGetCaptureInfo
};

// Each of these invalidates the captures that forbid the call, and then throws.
void check_safe_for_captures();  // by the calling thread's capture mode
void check_not_capturing(const Stream& stream);
void check_not_capturing(const Context& context);
void check_legacy_use(const Stream& stream);

void capture_operation(Stream& stream, Operation operation);
void join_capture(const StreamPtr& stream, const std::shared_ptr<Capture>& capture, const std::vector<size_t>& nodes);

}  // namespace sim
