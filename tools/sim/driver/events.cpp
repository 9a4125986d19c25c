// Events. One with timing disabled is only a position in a stream, and adds nothing to it.
#include "driver/api.h"
#include "driver/capture.h"

namespace sim {
namespace {

struct Event {
  Context* context;
  bool timed;
  StreamPosition position;
  std::shared_ptr<Clock::time_point> time;
  std::shared_ptr<Capture> capture;  // where it was last recorded, if in a capture
  std::vector<size_t> captured_nodes;
};
using Events = Handles<CUevent, Event>;

StreamPosition observed_position(const Event& event) {
  check_health(*event.context);
  if (event.capture) {
    const bool open = event.capture->open;
    event.capture->invalidated |= open;
    throw open ? CUDA_ERROR_CAPTURED_EVENT : CUDA_ERROR_INVALID_VALUE;
  }
  check_safe_for_captures();
  return event.position;
}

}  // namespace

void destroy_events(Context& context) { Events::table().remove_all_of(context); }

void api::event_create(CUevent* handle, unsigned flags) {
  *handle = Events::table().add(make_object<Event>(&usable_context(), !(flags & CU_EVENT_DISABLE_TIMING)));
}

void api::event_destroy(CUevent handle) {
  check_health(*Events::table().at(handle)->context);
  Events::table().remove(handle);
}

void api::event_record(CUevent handle, CUstream stream_handle) {
  StreamPtr stream = usable_stream(stream_handle);
  auto event = Events::table().at(handle);
  require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
  event->capture = stream->capture;
  if (stream->capture) {
    require(!stream->capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    event->captured_nodes = stream->capture_tail;
    return;
  }
  Operation operation;
  if (event->timed) {
    event->time = std::make_shared<Clock::time_point>();
    operation.work = [time = event->time](Execution&) { *time = Clock::now(); };
  }
  submit(stream, std::move(operation));
  event->position = end_of(stream);
}

void api::event_record_with_flags(CUevent handle, CUstream stream, unsigned flags) {
  require(flags == CU_EVENT_RECORD_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
  event_record(handle, stream);
}

void api::event_query(CUevent handle) { not_ready = !observed_position(*Events::table().at(handle)).reached(); }

void api::event_synchronize(CUevent handle) {
  auto event = Events::table().at(handle);
  const StreamPosition position = observed_position(*event);
  wait_until(*event->context, [&] { return position.reached(); });
}

void api::event_elapsed(float* milliseconds, CUevent first, CUevent second) {
  auto start = Events::table().at(first);
  auto end = Events::table().at(second);
  require(start->time && end->time, CUDA_ERROR_INVALID_HANDLE);
  require(observed_position(*start).reached() && observed_position(*end).reached(), CUDA_ERROR_NOT_READY);
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
}

void api::stream_wait_event(CUstream stream_handle, CUevent handle, unsigned) {
  StreamPtr stream = usable_stream(stream_handle);
  auto event = Events::table().at(handle);
  if (event->capture) return join_capture(stream, event->capture, event->captured_nodes);
  if (!stream->capture) return submit(stream, {.after = {event->position}});
  if (event->position.reached()) return;
  stream->capture->invalidated = true;
  throw CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
}

}  // namespace sim
