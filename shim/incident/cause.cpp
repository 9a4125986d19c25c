#include "incident/cause.h"

#include <csignal>

#include "incident/lookup.h"
#include "incident/table.h"
#include "journal/journal.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/nccl.h"
#include "ncclguard/vendor/python.h"
#include "runtime/process_tree.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::incident {
namespace {

using format::Exception;
using format::Incident;
using format::IncidentKind;
using journal::text;

constexpr int kLongestChain = 16;

enum class Origin { kOwn, kUnclear, kElsewhere };

// A connection or a time-out that PyTorch did not report may concern a peer, or only a data server.
Origin origin_of_message(format::Text type, format::Text message, bool from_peer_call) {
  const auto says = [&](const auto& phrases) {
    return vendor::mentions(text(type), phrases) || vendor::mentions(text(message), phrases);
  };
  if (says(vendor::kGivingUp) || says(vendor::kAboutPeers)) return Origin::kElsewhere;
  const bool is_to_peers = from_peer_call || says(vendor::kRaisedByCollectives);
  if (says(vendor::kLostConnection) || says(vendor::kTimedOut))
    return is_to_peers ? Origin::kElsewhere : Origin::kUnclear;
  return is_to_peers ? Origin::kUnclear : Origin::kOwn;
}

const Exception* record_of(const Incident& incident) {
  if (incident.kind != IncidentKind::kException) return nullptr;
  return newest_where<Exception>([&](const Exception& it) {
    return (it.flags & format::kFatal) != 0 && it.type == incident.call && it.message == incident.message;
  });
}

// The program may have answered the loss of a peer with an exception of its own.
Origin origin_of_exception(const Incident& incident) {
  Origin origin = origin_of_message(incident.call, incident.message, false);
  const Exception* link = record_of(incident);
  for (int count = 0; link != nullptr && count < kLongestChain; ++count, link = journal::find<Exception>(link->cause)) {
    origin = std::max(origin, origin_of_message(link->type, link->message, (link->flags & format::kFromPeerCall) != 0));
  }
  return origin;
}

Origin origin_of_nccl_error(const Incident& incident) {
  if (incident.code == vendor::kRemoteError || incident.code == vendor::kTimeout) return Origin::kElsewhere;
  if (incident.code == vendor::kInvalidArgument || incident.cuda_code == vendor::kCudaOutOfMemory) return Origin::kOwn;
  const std::string_view warning = text(incident.message);
  for (const vendor::NcclWarning& known : vendor::kNcclWarnings) {
    if (!sites::contains(warning, known.phrase) || !sites::contains(warning, known.also)) continue;
    if (known.cause == vendor::NcclCause::kUnclear) break;
    return known.cause < vendor::NcclCause::kUnclear ? Origin::kOwn : Origin::kElsewhere;
  }
  return vendor::mentions(warning, vendor::kGivingUp) ? Origin::kElsewhere : Origin::kUnclear;
}

// A collective faults when the memory of a peer that has died goes away under it. A kernel that waits
// for peers by itself, as DeepEP's do, traps when it gives up.
Origin origin_of_fault(const Incident& incident) {
  if (incident.code == vendor::kAssertFailed || incident.code == vendor::kEccUncorrectable) return Origin::kOwn;
  if (incident.code == vendor::kLaunchFailed) return Origin::kUnclear;
  const vendor::ErrorSource source = vendor::sticky_error(incident.code).source;
  if (source == vendor::ErrorSource::kHardware || source == vendor::ErrorSource::kOutside) return Origin::kUnclear;
  const format::Launch* oldest = nullptr;
  for (const format::Stream& stream : journal::used_slots<format::Stream>()) {
    const format::Launch* frontier = has_unfinished_work(stream) ? frontier_of(stream) : nullptr;
    if (frontier != nullptr && (oldest == nullptr || frontier->time < oldest->time)) oldest = frontier;
  }
  return oldest != nullptr && oldest->collective != 0 ? Origin::kUnclear : Origin::kOwn;
}

Origin origin_of(const Incident& incident) {
  const format::Nanos asked = stop_request_time();
  if (asked != 0 && asked <= incident.time && incident.time - asked < runtime::kMaxShutdownTime)
    return Origin::kElsewhere;
  switch (incident.kind) {
    case IncidentKind::kFault:
      return origin_of_fault(incident);
    case IncidentKind::kNcclError:
      return origin_of_nccl_error(incident);
    case IncidentKind::kException:
      return origin_of_exception(incident);
    case IncidentKind::kAbort:
      if ((incident.flags & format::kByWatchdog) != 0) return Origin::kElsewhere;
      return origin_of_message(incident.call, incident.message, false);
    default:
      return Origin::kOwn;
  }
}

// The first incident decides, since the later ones come from the clean-up. Only a fault can explain an earlier one.
Cause search() {
  Cause found;
  format::Nanos stalled = safe::kForever;
  for (const Incident* it = incident_after(0); it != nullptr; it = incident_after(it->seq)) {
    if ((it->flags & format::kRecovered) != 0) continue;
    if (it->kind == IncidentKind::kStall) stalled = it->time;
    const bool is_fault = it->kind == IncidentKind::kFault;
    const bool ends_nothing = it->kind == IncidentKind::kStall || it->kind == IncidentKind::kBreach ||
                              it->kind == IncidentKind::kDeviceAssert;
    if (ends_nothing || (found.incident != nullptr && !is_fault)) continue;
    const Origin origin = origin_of(*it);
    if (origin == Origin::kElsewhere) break;
    const Exception* exception = record_of(*it);
    const format::Nanos began = exception != nullptr ? exception->time : it->time;
    const bool was_waiting = stalled < began && !(is_fault && it->code == vendor::kAssertFailed);
    found = {.incident = it, .began = began, .may_be_peer_failure = origin == Origin::kUnclear || was_waiting};
    if (!found.may_be_peer_failure || is_fault) break;
  }
  return found;
}

}  // namespace

// The job goes on writing, and cannot be made to wait.
Cause find_cause() { return safe::racy(search); }

format::Nanos stop_request_time() {
  const format::Process& self = journal::process();
  const int signal = safe::load(self.signal);
  const bool stops = signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
  return std::max(safe::load(self.asked_to_end), stops ? safe::load(self.signaled) : 0);
}

}  // namespace ncclguard::incident
