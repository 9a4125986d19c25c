// The operations inside the windows, each of which may be the culprit.
#pragma once

#include "analysis/fault/window.h"

namespace ncclguard::diagnosis {

// Where an operation stood, by its own stream's polls.
enum class QueueState {
  kFrontier,
  kJustFinished,  // this and the next occur only where FaultContext says that the culprit may have finished
  kFinishedEarlier,
  kUnpolled,       // no poll tells it from its neighbours: the poller was late, or it has no tag of its own
  kOverlapped,     // it may have overtaken the frontier
  kDependent,      // a programmatic dependent, which starts before the frontier ends
  kOvertakesMark,  // for this and the next, see Stage
  kFloodsMark,
  kQueued,   // behind the frontier
  kWaiting,  // behind another stream's unfinished work
};

// What speaks for or against a suspect.
enum class Reason {
  kHoldsAssert,
  kNamedByCoreDump,
  kHoldsPc,
  kAlikeName,  // its name resembles the assert's file
  kTritonAssert,
  kPosition,  // see Suspect::position
  kCommunicates,
  kAwaitsPeers,  // see Suspect::awaited
  kCheckedTransfer,
  kUsesFreed,
  kPointsAtFault,
  kUsesAllocation,
  kReachesFault,
  kSubmittedAfter,
  kDueFirst,
  kMovedLater,  // see Suspect::overdue_stream
};

struct Suspect {
  const Window* window = nullptr;
  // For a graph's node, the replay. For a collective, its NCCL kernel if there is one.
  Launch launch{};
  std::optional<format::GraphNode> node;
  const Collective* collective = nullptr;  // the first of its group, where the record survives
  bool communicates = false;               // a collective, recorded or not
  bool opaque = false;                     // stands for operations whose records are missing
  QueueState position = QueueState::kFrontier;
  bool in_chain = false;  // these two are for a graph's node; see OpenNode
  bool after_collective = false;

  LaunchKind kind = LaunchKind::kKernel;
  std::string name;  // as recorded
  format::Site site = 0;

  double weight = 0;  // relative to a plain frontier; see weigh.h
  double hint = 0;    // the part of that which only orders the candidates
  std::vector<Reason> reasons;
  std::vector<int> awaited;  // ranks that had not called its collective
  uint32_t overdue_stream = 0;
  const format::Memory* freed = nullptr;  // a free of memory that it uses
  uint64_t launches = 1;                  // how many alike it stands for

  std::string kernel() const { return kind == LaunchKind::kKernel ? name : ""; }
  bool has_flag(uint16_t flag) const { return !opaque && (node ? has(*node, flag) : has(launch, flag)); }
  // Null where it is not known.
  const format::KernelShape* shape() const {
    return !node && !opaque && launch.kind == LaunchKind::kKernel ? &launch.kernel : nullptr;
  }
};

// In order of stream and ordinal. They point into `windows`.
std::vector<Suspect> find_suspects(const FaultContext& fault, const std::vector<Window>& windows);

// The members of the group of collectives that the suspect stands for.
std::vector<const Collective*> calls_of(const FaultContext& fault, const Suspect& suspect);

}  // namespace ncclguard::diagnosis
