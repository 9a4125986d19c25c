#include "hooks/wait_hooks.h"

#include <vector>

#include "callsite/callsite.h"
#include "hooks/checked.h"
#include "hooks/spared_calls.h"
#include "incident/incident.h"
#include "loader/driver.h"
#include "loader/heap.h"
#include "progress/blocking_call.h"
#include "progress/events.h"
#include "progress/poller.h"
#include "safe/system.h"
#include "salvage/spare_event.h"

namespace ncclguard::hooks {
namespace {

using progress::Position;

Position end_of_known(const Call& call, CUstream stream) {
  return progress::end_of(progress::known_stream(progress::explicit_stream(stream, call.per_thread())));
}

int observe_stream(Call& call, CUstream stream) {
  const Position end = end_of_known(call, stream);
  const int result = call();
  if (result == CUDA_SUCCESS) end.mark_finished();
  progress::note_poll(end, result);
  return checked(call, result, end);
}

int submit_wait(Call& call, CUstream stream, CUevent event) {
  const Position awaited = progress::position_of(event);
  if (!awaited || awaited.finished()) return only_check(call);
  const progress::Target target = progress::locate(stream, call.per_thread());
  if (target.stream == nullptr || target.stream == awaited.stream) return only_check(call);
  format::Launch record{.kind = format::LaunchKind::kWait, .wait = {awaited.stream_id, awaited.ordinal}};
  return submit(call, target, record);
}

template <class Wait>
int blocking(const Call& call, Wait wait) {
  const progress::BlockingCall inside(call.text(), callsite::here(0));
  const int result = wait();
  progress::report_progress();
  return result;
}

}  // namespace

int record_event(Call& call, CUevent event, CUstream stream, unsigned /*flags*/) {
  const Position end = progress::end_of(progress::locate(stream, call.per_thread()).stream);
  const int result = call();
  if (result == CUDA_SUCCESS) progress::event_recorded(event, end);
  return spare_free(checked(call, result, end));
}

int wait_for_event(Call& call, CUstream stream, CUevent event, unsigned /*flags*/) {
  return spare_wait(submit_wait(call, stream, event), progress::explicit_stream(stream, call.per_thread()));
}

int synchronize_event(Call& call, CUevent event) {
  return blocking(call, [&] { return query_event(call, event); });
}

int destroy_event(Call& call, CUevent event) {
  if (incident::sticky_error_seen() && salvage::is_spare_event(event)) return CUDA_SUCCESS;  // it has many holders
  progress::event_recorded(event, {});
  return call();
}

int query_stream(Call& call, CUstream stream) { return observe_stream(call, stream); }

int synchronize_stream(Call& call, CUstream stream) {
  return blocking(call, [&] { return observe_stream(call, stream); });
}

int destroy_stream(Call& call, CUstream stream) {
  progress::stream_destroyed(stream);
  return call();
}

int synchronize_context(Call& call, CUcontext handle) {
  if (handle == nullptr) loader::driver().cuCtxGetCurrent(&handle);
  const progress::Context* context = progress::known_context(handle);
  std::vector<Position> ends;
  for (progress::Stream* stream : progress::all_streams()) {
    if (context == nullptr || stream->context != context) continue;
    const Position end = progress::end_of(stream);
    if (end && !end.finished()) loader::if_memory_allows([&] { ends.push_back(end); });
  }
  return blocking(call, [&] {
    const format::Nanos start = safe::now();
    const int result = call();
    if (result == CUDA_SUCCESS && context != nullptr) safe::store(context->record->synchronized, start);
    for (const Position& end : ends) {
      if (result == CUDA_SUCCESS) end.mark_finished();
    }
    return checked(call, result);
  });
}

}  // namespace ncclguard::hooks
