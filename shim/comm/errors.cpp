#include "comm/errors.h"

#include <cstring>

#include "incident/incident.h"
#include "journal/journal.h"
#include "progress/faults.h"
#include "safe/system.h"

namespace ncclguard::comm {
namespace {

constexpr size_t kMaxWarning = 1024;

std::atomic<bool> g_open{false};
std::atomic<bool> g_reported_after_fault{false};
std::mutex g_mutex;
format::Nanos g_broken_at = 0;  // set where the error broke a communicator for good
progress::Position g_witness;

}  // namespace

void report_failure(const Failure& failure) {
  if (failure.result == ncclUnhandledCudaError) progress::nccl_met_fault(failure.call);
  // After a fault every call fails. The first shows where the job met it, and the rest add nothing.
  if (incident::sticky_error_seen() && g_reported_after_fault.exchange(true)) return;

  format::Incident incident{.kind = format::IncidentKind::kNcclError, .code = failure.result};
  if (const char* warning = failure.library.last_error != nullptr ? failure.library.last_error(nullptr) : nullptr) {
    incident.message = journal::intern({warning, strnlen(warning, 2 * kMaxWarning)}, kMaxWarning);
  }
  incident.call = journal::intern(failure.call);
  incident.site = failure.site;
  incident.communicator = failure.communicator;
  incident.collective = failure.collective;
  if (const progress::FailedCall beneath = progress::last_failed_call();
      beneath.time >= failure.since && beneath.call != nullptr) {
    incident.cuda_code = beneath.code;
    incident.cuda_call = journal::intern(beneath.call);
  }
  {
    const std::lock_guard lock(g_mutex);
    g_witness = {};
    if (failure.asynchronous) g_broken_at = safe::now();
    g_open = true;
  }
  incident::raise(incident);
}

void offer_as_recovery(const Communicator& communicator, const progress::Position& end) {
  if (!g_open || !end) return;
  const format::Nanos created = communicator.record().created;
  const std::lock_guard lock(g_mutex);
  // Older communicators that run on say nothing for the broken one, which the job has yet to replace.
  if (!g_witness && created > g_broken_at) g_witness = end;
}

void check_recovery() {
  if (!g_open) return;
  {
    const std::lock_guard lock(g_mutex);
    if (!g_witness || !g_witness.finished()) return;
    g_witness = {};
    g_broken_at = 0;
    g_open = false;
  }
  incident::mark_recovered(format::IncidentKind::kNcclError);
}

}  // namespace ncclguard::comm
