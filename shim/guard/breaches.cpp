#include "guard/breaches.h"

#include <mutex>
#include <set>
#include <tuple>

#include "incident/incident.h"
#include "progress/lifetime.h"

namespace ncclguard::guard {
namespace {

// A job that damages everything is told so, but not without end.
constexpr size_t kMaxReports = 64;

struct Reported {
  std::mutex mutex;
  std::set<std::tuple<format::BreachKind, format::BufferRole, format::Operation, format::Site>> keys;
};

bool is_new(const format::Collective& operation, const format::Breach& breach) {
  auto& reported = progress::for_process<Reported>();
  const std::lock_guard lock(reported.mutex);
  return reported.keys.size() < kMaxReports &&
         reported.keys.emplace(breach.kind, breach.buffer, operation.operation, operation.site).second;
}

}  // namespace

void report_breach(const format::Collective& operation, uint32_t context, const format::Breach& breach) {
  if (!is_new(operation, breach)) return;
  incident::raise({.kind = format::IncidentKind::kBreach,
                   .site = operation.site,
                   .context = context,
                   .collective = operation.seq,
                   .communicator = operation.communicator,
                   .breach = breach});
}

}  // namespace ncclguard::guard
