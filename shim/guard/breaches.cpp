#include "guard/breaches.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>

#include "incident/incident.h"

namespace ncclguard::guard {
namespace {

// A job that damages everything is told so, but not without end.
constexpr size_t kMaxReports = 64;

using Key = std::tuple<format::BreachKind, format::BufferRole, format::Operation, format::Site>;

std::mutex g_mutex;
constinit std::array<Key, kMaxReports> g_reported;
size_t g_count = 0;

bool is_new(const format::Collective& operation, const format::Breach& breach) {
  const Key key{breach.kind, breach.buffer, operation.operation, operation.site};
  const std::lock_guard lock(g_mutex);
  if (g_count == kMaxReports || std::count(g_reported.begin(), g_reported.begin() + g_count, key) != 0) return false;
  g_reported[g_count++] = key;
  return true;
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
