#include "incident/raising.h"

#include "incident/incident.h"
#include "incident/table.h"
#include "runtime/arming.h"
#include "runtime/housekeeping.h"

namespace ncclguard::incident {
namespace {

std::atomic<uint32_t> g_raising{0};
std::atomic<Reporter> g_reporter{nullptr};

void report(const format::Incident& incident) {
  runtime::housekeeper().request();
  if (incident.kind == format::IncidentKind::kDeviceAssert) return;
  runtime::run_before_report(incident);
  if (const Reporter reporter = g_reporter) reporter(incident);
}

}  // namespace

void set_reporter(Reporter reporter) { g_reporter = reporter; }

void raise(const format::Incident& incident) {
  if (!runtime::armed()) return;
  const safe::KeepErrno keep_errno;
  ++g_raising;
  if (const format::Incident* recorded = record(incident)) report(*recorded);
  if (--g_raising == 0) safe::wake_all(g_raising);
}

bool raise_in_progress() { return g_raising != 0; }

void wait_for_raises(uint64_t timeout) {
  const uint64_t deadline = safe::deadline_in(timeout);
  for (uint32_t count = g_raising; count != 0 && safe::time_until(deadline) != 0; count = g_raising) {
    safe::wait_on(g_raising, count, safe::time_until(deadline));
  }
}

}  // namespace ncclguard::incident
