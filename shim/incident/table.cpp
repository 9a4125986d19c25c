#include "incident/table.h"

#include <atomic>

#include "incident/incident.h"
#include "options/masking.h"
#include "options/options.h"
#include "safe/lock.h"

namespace ncclguard::incident {
namespace {

using format::Incident;
using format::IncidentKind;

// Slots that are left for the kinds above: a fault on each GPU of a node, each group's watchdog, and a death.
constexpr size_t kSlotsClosedToMinor = 96;
constexpr size_t kSlotsClosedToRescued = 48;
constexpr size_t kSlotsClosedToFaults = 8;

safe::LockWord g_lock{0};
std::atomic<uint64_t> g_newest{0};
std::atomic<uint32_t> g_open_kinds{0};
std::atomic<bool> g_sticky{false};
std::atomic<bool> g_said_full{false};

constexpr uint32_t bit(IncidentKind kind) { return 1U << static_cast<uint32_t>(kind); }

bool is_unrecovered(const Incident& incident) {
  return incident.kind == IncidentKind::kBreach || (safe::load(incident.flags) & format::kRecovered) == 0;
}

bool same_text(format::Text one, format::Text other) { return journal::text(one) == journal::text(other); }

bool same_breach(const format::Breach& one, const format::Breach& other) {
  return one.kind == other.kind && one.buffer == other.buffer && one.address == other.address &&
         one.offset == other.offset && one.bytes == other.bytes && one.available == other.available;
}

bool repeats(const Incident& old, const Incident& fresh) {
  if (safe::load(old.seq) == 0 || old.kind != fresh.kind || !is_unrecovered(old)) return false;
  switch (fresh.kind) {
    case IncidentKind::kFault:  // a context has one sticky error, whoever meets it
      return old.context == fresh.context || fresh.context == 0;
    case IncidentKind::kDeviceAssert:
      return same_text(old.message, fresh.message);
    case IncidentKind::kNcclError:
      return old.code == fresh.code && old.communicator == fresh.communicator && old.cuda_code == fresh.cuda_code &&
             same_text(old.call, fresh.call) && same_text(old.message, fresh.message);
    case IncidentKind::kBreach:
      return same_breach(old.breach, fresh.breach) && old.communicator == fresh.communicator &&
             (old.site & format::kSiteFrameMask) == (fresh.site & format::kSiteFrameMask);
    case IncidentKind::kStall:
      return true;
    default:
      return false;
  }
}

size_t slots_closed_to(const Incident& incident) {
  if (is_death(incident.kind)) return (incident.flags & format::kRescued) != 0 ? kSlotsClosedToRescued : 0;
  const bool is_minor = incident.kind == IncidentKind::kNcclError || incident.kind == IncidentKind::kBreach ||
                        incident.kind == IncidentKind::kStall;
  return is_minor ? kSlotsClosedToMinor : kSlotsClosedToFaults;
}

// In a long job, the oldest incident that was worked past gives way.
Incident* find_slot(const Incident& incident) {
  const std::span<Incident> used = journal::used_slots<Incident>();
  if (used.size() + slots_closed_to(incident) < journal::slots<Incident>().size()) return journal::claim<Incident>();
  Incident* oldest = nullptr;
  for (Incident& old : used) {
    if (!is_unrecovered(old) && (oldest == nullptr || old.seq < oldest->seq)) oldest = &old;
  }
  return oldest;
}

}  // namespace

Incident* record(const Incident& incident) {
  if (incident.kind == IncidentKind::kFault) g_sticky = true;
  // Without the lock the worst outcome is a repeat that is not folded.
  const safe::TimedLock lock(g_lock, safe::kSecond);
  for (Incident& old : journal::used_slots<Incident>()) {
    if (!repeats(old, incident)) continue;
    safe::add(old.repeats);
    return nullptr;
  }
  Incident* slot = find_slot(incident);
  if (slot == nullptr) {
    journal::note_overflow(Incident::kSection);
    if (!g_said_full.exchange(true))
      options::warn("too many incidents: from here on only a fault or a death is recorded");
    return nullptr;
  }
  Incident value = incident;
  value.seq = g_newest.fetch_add(1) + 1;
  value.time = safe::now();
  value.tid = safe::thread_id();
  options::read_thread_name(value.thread_name);
  journal::commit(*slot, value, &Incident::seq);
  g_open_kinds.fetch_or(bit(incident.kind));
  return slot;
}

Incident* incident_after(uint64_t seq) {
  Incident* next = nullptr;
  uint64_t next_seq = UINT64_MAX;
  for (Incident& incident : journal::used_slots<Incident>()) {
    const uint64_t its = safe::load(incident.seq);
    if (its <= seq || its >= next_seq) continue;
    next = &incident;
    next_seq = its;
  }
  return next;
}

uint64_t newest_incident_seq() { return g_newest; }

bool has_unrecovered_incident() {
  const std::span<Incident> used = journal::used_slots<Incident>();
  return std::any_of(used.begin(), used.end(),
                     [](const Incident& one) { return safe::load(one.seq) != 0 && is_unrecovered(one); });
}

void mark_recovered(IncidentKind kind) {
  if ((g_open_kinds.load(std::memory_order_relaxed) & bit(kind)) == 0) return;
  const safe::TimedLock lock(g_lock, safe::kSecond);
  g_open_kinds.fetch_and(~bit(kind));
  for (Incident& incident : journal::used_slots<Incident>()) {
    if (safe::load(incident.seq) != 0 && incident.kind == kind) safe::set_bits(incident.flags, format::kRecovered);
  }
}

bool has_open(IncidentKind kind) { return (g_open_kinds & bit(kind)) != 0; }

bool sticky_error_seen() { return g_sticky.load(std::memory_order_relaxed); }

}  // namespace ncclguard::incident
