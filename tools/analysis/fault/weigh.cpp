#include "analysis/fault/weigh.h"

#include "analysis/fault/freed.h"
#include "analysis/fault/graph.h"
#include "analysis/fault/pace.h"

namespace ncclguard::diagnosis {
namespace {

constexpr double kNotRunning = -10;
constexpr double kOvertaker = -1;
constexpr double kUnlikelyOvertaker = -3;
constexpr double kDependent = -kDecisive;
constexpr double kDependentInChain = -1;
constexpr double kCommunicates = -3;
constexpr double kAwaitsPeer = -2;
constexpr double kTransfer = -kDecisive;
constexpr double kUsesFreed = 6;
constexpr double kPointsAtFault = kUsesFreed;
// Many tensors share one allocation, and an overrun can cross several.
constexpr double kUsesAllocation = 1.5;
constexpr double kSubmittedAfter = -4;
constexpr double kMovedLater = -1.25;
constexpr double kDueLater = -0.5;

// Queries answer for at least this long after a fault.
constexpr Nanos kShortestFaultWindow = kMillisecond;
constexpr Nanos kPollError = kMillisecond;
constexpr double kDueLaterScale = 10.0 * kMillisecond;

void add(Suspect& suspect, double weight, Reason reason) {
  suspect.weight += weight;
  suspect.reasons.push_back(reason);
}

// A dependent starts early only if its predecessor lets it, which kernels that are written for such chains do.
bool heads_a_chain(const Window& window) {
  const auto frontier = ranges::find_if(window.launches, [&](const Launch& launch) {
    return launch.ordinal > window.finished && launch.kind != LaunchKind::kWait;
  });
  return frontier != window.launches.end() && has(*frontier, format::kProgrammatic);
}

// A kernel's first access goes where its arguments say. They do not show a null pointer.
bool may_fault_as_it_begins(const FaultContext& fault, const Suspect& suspect) {
  constexpr uint16_t kSigns =
      format::kPointsAtFault | format::kUsesAllocation | format::kReachesFault | format::kUsesFreed;
  return suspect.has_flag(kSigns) || fault.is_near_null();
}

double weight_of_position(const FaultContext& fault, const Suspect& suspect) {
  const QueueState at = suspect.position;
  // It ranks no higher than the collective, or it would take the blame for a fault that a peer caused.
  const double behind = suspect.after_collective ? kCommunicates : 0;
  if (at == QueueState::kOverlapped || at == QueueState::kOvertakesMark) return kOvertaker + behind;
  if (at == QueueState::kFloodsMark)
    return (may_fault_as_it_begins(fault, suspect) ? kOvertaker : kUnlikelyOvertaker) + behind;
  if (at == QueueState::kJustFinished) return fault.dump_came_late() ? 0 : kOvertaker;
  if (at == QueueState::kDependent) {
    return ((suspect.node ? suspect.in_chain : heads_a_chain(*suspect.window)) ? kDependentInChain : kDependent) +
           behind;
  }
  return at == QueueState::kFinishedEarlier || at == QueueState::kQueued || at == QueueState::kWaiting ? kNotRunning
                                                                                                       : 0;
}

void weigh_arguments(const FaultContext& fault, Suspect& suspect) {
  const bool bad_address = fault.code == vendor::kIllegalAddress || (fault.code == 0 && !fault.assertion);
  if (fault.may_be_another_clients()) return;
  if (bad_address) suspect.freed = freed_under(fault, suspect);
  if (suspect.freed != nullptr) {
    add(suspect, kUsesFreed, Reason::kUsesFreed);
  } else if (suspect.has_flag(format::kPointsAtFault)) {
    add(suspect, kPointsAtFault, Reason::kPointsAtFault);
  } else if (suspect.has_flag(format::kUsesAllocation | format::kReachesFault)) {
    add(suspect, kUsesAllocation,
        suspect.has_flag(format::kUsesAllocation) ? Reason::kUsesAllocation : Reason::kReachesFault);
    suspect.hint += kUsesAllocation;
  }
}

// Only a file that was kept up to date, or written well after the call, shows that a rank had not made a call.
std::vector<int> absent_peers(const Attempt& attempt, const FaultContext& fault, const Collective& call) {
  const Group* group = group_of(attempt, *fault.process, call.communicator);
  std::vector<int> absent;
  if (group == nullptr || call.hash == 0) return absent;
  for (const Member& member : group->members) {
    const Process& peer = *member.process;
    const bool is_later = peer.wall(peer.last_seen()) > fault.process->wall(call.time) + kSecond;
    if ((peer.current || is_later) && member.comm->collectives < call.number) absent.push_back(member.rank);
  }
  return absent;
}

// The marks of such a graph do not depend on the poller, and its transfers have none of their own.
bool has_side_marks(const FaultContext& fault, const Suspect& suspect) {
  return has(*graph_of(fault, suspect.launch), format::kGraphSideMarks);
}

void weigh_kind(const Attempt& attempt, const FaultContext& fault, Suspect& suspect) {
  if (suspect.communicates) {
    add(suspect, kCommunicates, Reason::kCommunicates);
    if (suspect.collective == nullptr || suspect.position != QueueState::kFrontier) return;
    suspect.awaited = absent_peers(attempt, fault, *suspect.collective);
    if (!suspect.awaited.empty()) add(suspect, kAwaitsPeer, Reason::kAwaitsPeers);
  } else if (suspect.kind == LaunchKind::kCopy || suspect.kind == LaunchKind::kMemset) {
    // Among unpolled neighbours this would turn a late poller into blame for the kernel next to it.
    if (suspect.node ? has_side_marks(fault, suspect) : suspect.position == QueueState::kFrontier) {
      add(suspect, kTransfer, Reason::kCheckedTransfer);
    }
  }
}

bool is_plain_frontier(const Suspect& suspect) {
  return suspect.position == QueueState::kFrontier && !suspect.communicates && suspect.shape() != nullptr;
}

Nanos started(const Suspect& suspect) { return std::max(suspect.window->stream->moved, suspect.launch.time); }

// The culprit's stream stops at the fault. Others stop with it, or a few milliseconds later.
void weigh_timing(const FaultContext& fault, std::vector<Suspect>& suspects) {
  if (ranges::count_if(suspects, is_plain_frontier) < 2) return;
  const Pace pace(*fault.process);
  const auto due = [&](const Suspect& suspect) { return started(suspect) + pace.usual(suspect.launch).value_or(0); };
  const Suspect* earliest = nullptr;
  for (const Suspect& suspect : suspects) {
    if (is_plain_frontier(suspect) && (earliest == nullptr || due(suspect) < due(*earliest))) earliest = &suspect;
  }
  const std::optional<Nanos> usual = pace.usual(earliest->launch);
  for (Suspect& suspect : suspects) {
    if (!is_plain_frontier(suspect)) continue;
    if (&suspect == earliest) {
      suspect.reasons.emplace_back(Reason::kDueFirst);
      continue;
    }
    const auto later = static_cast<double>(due(suspect) - due(*earliest));
    suspect.weight += kDueLater * later / (later + kDueLaterScale);
    if (usual && started(suspect) > due(*earliest) + kPollError) {
      add(suspect, kMovedLater, Reason::kMovedLater);
      suspect.overdue_stream = earliest->launch.stream;
    }
  }
}

}  // namespace

void weigh(const Attempt& attempt, const FaultContext& fault, std::vector<Suspect>& suspects) {
  const Nanos blind = fault.context.blind;
  for (Suspect& suspect : suspects) {
    add(suspect, weight_of_position(fault, suspect), Reason::kPosition);
    weigh_kind(attempt, fault, suspect);
    weigh_arguments(fault, suspect);
    if (blind != 0 && suspect.launch.time + kShortestFaultWindow > blind) {
      add(suspect, kSubmittedAfter, Reason::kSubmittedAfter);
    }
  }
  weigh_timing(fault, suspects);
}

}  // namespace ncclguard::diagnosis
