#include "progress/faults.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "callsite/callsite.h"
#include "incident/incident.h"
#include "journal/journal.h"
#include "loader/driver.h"
#include "ncclguard/vendor/cuda.h"
#include "options/masking.h"
#include "progress/allocations.h"
#include "progress/gpu_fault.h"
#include "progress/graphs.h"
#include "progress/poller.h"
#include "safe/system.h"

namespace ncclguard::progress {
namespace {

constexpr uint64_t kRecordingTimeout = 2 * safe::kSecond;

std::mutex g_failed_mutex;
FailedCall g_failed;

void save_marks(const Context& context) {
  if (!context.marks.pinned()) return;
  for (const Stream* stream : all_streams()) {
    if (stream->context != &context) continue;
    safe::store(stream->record->marked, safe::load(*context.stream_mark(stream->index)));
  }
  Graph::save_marks(context);
  safe::set_bits(context.record->flags, format::kMarksFinal);
}

// Returns false where another thread came first, once that thread has recorded the fault: the caller may be about to
// abort, and the last chance depends on the record.
bool raise_once(Context& context, format::Incident incident) {
  int32_t healthy = 0;
  if (!__atomic_compare_exchange_n(&context.record->error, &healthy, incident.code, false, __ATOMIC_ACQ_REL,
                                   __ATOMIC_ACQUIRE)) {
    const format::Nanos deadline = safe::now() + kRecordingTimeout;
    while (context.fault_recorded == 0 && safe::now() < deadline) {
      safe::wait_on(context.fault_recorded, 0, kRecordingTimeout);
    }
    record_gpu_fault(context);  // this thread may be the one that fetched it
    return false;
  }
  context.abandoned = true;
  const format::Nanos now = safe::now();
  const format::Nanos querying_since = context.querying_since;
  safe::store(context.record->error_time, now);
  safe::store(context.record->blind, querying_since != 0 ? querying_since : now);
  save_marks(context);
  record_gpu_fault(context);
  report_progress();

  incident.context = context.id();
  incident::raise(incident);
  context.fault_recorded = 1;
  safe::wake_all(context.fault_recorded);
  return true;
}

// The poller nearly always meets the error first, but the call that the job's own log shows is the one worth naming.
void name_noticer(const Context& context, const format::Incident& noticed) {
  for (format::Incident& fault : journal::slots<format::Incident>()) {
    if (safe::load(fault.seq) == 0 || fault.kind != format::IncidentKind::kFault || fault.context != context.id()) {
      continue;
    }
    options::read_thread_name(fault.thread_name);
    safe::store(fault.tid, safe::thread_id());
    safe::store(fault.site, noticed.site);
    safe::store(fault.stream, noticed.stream);
    safe::store(fault.ordinal, noticed.ordinal);
    safe::store(fault.call, noticed.call);
  }
}

// `call` is null where the error was not returned to the job's own code.
void record_fault(Context& context, int code, const char* call, const Position& queried) {
  format::Incident incident{.kind = format::IncidentKind::kFault, .code = code};
  const bool first_of_job = call != nullptr && !context.job_noticed.exchange(true);
  if (first_of_job) {
    incident.call = journal::store_text(call);
    incident.site = callsite::here(0);
    incident.stream = queried.stream_id;
    incident.ordinal = queried.ordinal;
  }
  if (!raise_once(context, incident) && first_of_job) name_noticer(context, incident);
}

Context* context_for(const Position& queried) {
  if (queried) return queried.stream->context;
  CUcontext current = nullptr;
  loader::driver().cuCtxGetCurrent(&current);
  return known_context(current);
}

// A call on another device's stream or event returns that context's error, and the current one may be healthy.
bool confirms_fault(const Context& context) {
  if (safe::load(context.record->error) != 0 || all_contexts().size() == 1) return true;
  const loader::RelaxedCapture relaxed;
  const loader::CurrentContext current(context.handle);
  return is_sticky(loader::driver().cuStreamQuery(context.own_stream));
}

}  // namespace

bool is_sticky(int code) { return vendor::sticky_error(code).name != nullptr; }

void call_failed(const char* call, int code, const Position& queried) {
  {
    const std::lock_guard lock(g_failed_mutex);
    g_failed = {call, code, safe::now()};
  }
  if (!is_sticky(code)) return;
  Context* context = context_for(queried);
  if (context == nullptr || !confirms_fault(*context)) return;

  record_fault(*context, code, t_in_nccl ? nullptr : call, queried);
}

void nccl_met_fault(const char* call) {
  for (Context* context : all_contexts()) {
    const int code = safe::load(context->record->error);
    if (code != 0 && context->handle != nullptr) record_fault(*context, code, call, {});
  }
}

void poller_met_fault(Context& context, int code) { record_fault(context, code, nullptr, {}); }

FailedCall last_failed_call() {
  const std::lock_guard lock(g_failed_mutex);
  return g_failed;
}

}  // namespace ncclguard::progress
