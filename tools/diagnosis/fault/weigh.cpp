#include "diagnosis/fault/weigh.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fault/errors.h"
#include "diagnosis/fault/freed.h"
#include "diagnosis/fault/pace.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis::fault {
namespace {

using format::Nanos;

constexpr double kNotRunning = -10;
constexpr double kOvertaker = -1;
constexpr double kDependent = -kDecisive;
constexpr double kDependentInChain = -1;
constexpr double kCommunicates = -3;
constexpr double kAwaitsPeer = -2;
constexpr double kTransfer = -kDecisive;
constexpr double kUsesFreed = 6;
constexpr double kSubmittedAfter = -4;
constexpr double kMovedLater = -1.25;
constexpr double kDueLater = -0.5;

// Queries answer for at least this long after a fault.
constexpr Nanos kShortestFaultWindow = kMillisecond;
constexpr Nanos kPollError = kMillisecond;
constexpr double kDueLaterScale = 10.0 * kMillisecond;

void add(Suspect& suspect, double weight, std::string reason) {
  suspect.weight += weight;
  suspect.reasons.push_back(std::move(reason));
}

// A dependent starts early only if its predecessor lets it, which kernels that are written for such chains do.
bool heads_a_chain(const Window& window) {
  const auto frontier = std::find_if(window.launches.begin(), window.launches.end(), [&](const format::Launch& launch) {
    return launch.ordinal > window.finished && launch.kind != format::LaunchKind::kWait;
  });
  return frontier != window.launches.end() && has(*frontier, format::kProgrammatic);
}

void weigh_position(Suspect& suspect) {
  switch (suspect.position) {
    case Position::kFrontier:
      return add(suspect, 0, suspect.node ? "inside the replay that was running" : "first unfinished on its stream");
    case Position::kJustFinished:
      return add(suspect, 0,
                 "the last to finish on its stream, which a kernel can do before a core dump stops the GPU");
    case Position::kFinishedEarlier:
      return add(suspect, kNotRunning, "it finished shortly before the GPU stopped");
    case Position::kUnpolled:
      return add(suspect, 0, suspect.node ? "inside a replay that had not finished" : "inside its stream's window");
    case Position::kOverlapped:
      return add(suspect, kOvertaker, "submitted by a second thread at the same moment, so it may have run first");
    case Position::kDependent:
      return add(suspect, heads_a_chain(*suspect.window) ? kDependentInChain : kDependent,
                 "a dependent launch, which starts before its predecessor ends");
    case Position::kQueued:
      return add(suspect, kNotRunning, "queued behind unfinished work at the last poll");
    case Position::kWaiting:
      return add(suspect, kNotRunning, "waiting for another stream at the last poll");
  }
}

// Only a file that was kept up to date shows that a rank had not made a call.
std::vector<int> absent_peers(const dossier::Attempt& attempt, const Scene& scene, const format::Collective& call) {
  const format::Communicator* end = scene.process->communicator(call.communicator);
  const dossier::Group* group = end != nullptr ? attempt.group_of(*end) : nullptr;
  std::vector<int> absent;
  if (group == nullptr || call.hash == 0) return absent;
  for (const dossier::Member& member : group->members) {
    if (member.process->current && member.end->collectives < call.number) absent.push_back(member.rank);
  }
  return absent;
}

void weigh_kind(const dossier::Attempt& attempt, const Scene& scene, Suspect& suspect) {
  if (suspect.communicates) {
    add(suspect, kCommunicates, "a collective, which a fault elsewhere also freezes");
    if (suspect.collective == nullptr || suspect.position != Position::kFrontier) return;
    const std::vector<int> absent = absent_peers(attempt, scene, *suspect.collective);
    if (!absent.empty()) add(suspect, kAwaitsPeer, "it still waited for " + ranks_phrase(absent));
  } else if (suspect.kind == format::LaunchKind::kCopy || suspect.kind == format::LaunchKind::kMemset) {
    // Among unpolled neighbours this would turn a late poller into blame for the kernel next to it.
    if (suspect.position == Position::kFrontier && !suspect.node) {
      add(suspect, kTransfer, "the driver checks a transfer's addresses when it is submitted");
    }
  }
}

bool is_plain_frontier(const Suspect& suspect) {
  return suspect.position == Position::kFrontier && !suspect.communicates && suspect.shape() != nullptr;
}

Nanos started(const Suspect& suspect) { return std::max(suspect.window->stream->moved, suspect.launch.time); }

// The culprit's stream stops at the fault. Others stop with it, or a few milliseconds later.
void weigh_timing(const Scene& scene, std::vector<Suspect>& suspects) {
  if (std::count_if(suspects.begin(), suspects.end(), is_plain_frontier) < 2) return;
  const Pace pace(*scene.process);
  const auto due = [&](const Suspect& suspect) { return started(suspect) + pace.usual(suspect.launch).value_or(0); };
  const Suspect* earliest = nullptr;
  for (const Suspect& suspect : suspects) {
    if (is_plain_frontier(suspect) && (earliest == nullptr || due(suspect) < due(*earliest))) earliest = &suspect;
  }
  const std::optional<Nanos> usual = pace.usual(earliest->launch);
  for (Suspect& suspect : suspects) {
    if (!is_plain_frontier(suspect)) continue;
    if (&suspect == earliest) {
      suspect.reasons.emplace_back("of the running kernels it was due to end first");
      continue;
    }
    const auto later = static_cast<double>(due(suspect) - due(*earliest));
    suspect.weight += kDueLater * later / (later + kDueLaterScale);
    if (usual && started(suspect) > due(*earliest) + kPollError) {
      add(suspect, kMovedLater,
          fmt::format("its stream still moved when {} was overdue",
                      stream_label(*scene.process, earliest->launch.stream)));
    }
  }
}

}  // namespace

void weigh(const dossier::Attempt& attempt, const Scene& scene, std::vector<Suspect>& suspects) {
  const bool bad_address = scene.code == kIllegalAddress || (scene.code == 0 && !scene.assertion);
  const Nanos blind = scene.context.blind;
  for (Suspect& suspect : suspects) {
    weigh_position(suspect);
    weigh_kind(attempt, scene, suspect);
    if (bad_address) suspect.freed = freed_under(scene, suspect);
    if (suspect.freed != nullptr) add(suspect, kUsesFreed, "it points into memory that was freed");
    if (blind != 0 && suspect.launch.time + kShortestFaultWindow > blind) {
      add(suspect, kSubmittedAfter, "submitted as the error was already surfacing");
    }
  }
  weigh_timing(scene, suspects);
}

}  // namespace ncclguard::diagnosis::fault
