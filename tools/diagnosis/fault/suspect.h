// The operations inside the windows, each of which may be the culprit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/fault/window.h"

namespace ncclguard::diagnosis::fault {

// Where an operation stood, by its own stream's polls.
enum class Position {
  kFrontier,
  kJustFinished,  // this and the next occur only under Scene::may_have_finished()
  kFinishedEarlier,
  kUnpolled,    // no poll tells it from its neighbours: the poller was late, or it has no tag of its own
  kOverlapped,  // it may have overtaken the frontier
  kDependent,   // a programmatic dependent, which starts before the frontier ends
  kQueued,      // behind the frontier
  kWaiting,     // behind another stream's unfinished work
};

struct Suspect {
  const Window* window = nullptr;
  // For a graph's node, the replay. For a collective, its NCCL kernel if there is one.
  format::Launch launch{};
  std::optional<format::GraphNode> node;
  const format::Collective* collective = nullptr;  // the first of its group, where the record survives
  bool communicates = false;                       // a collective, recorded or not
  bool opaque = false;                             // stands for operations whose records are missing
  Position position = Position::kFrontier;

  format::LaunchKind kind = format::LaunchKind::kKernel;
  std::string name;  // as recorded
  format::Site site = 0;

  double weight = 0;  // relative to a plain frontier; see weigh.h
  std::vector<std::string> reasons;
  const format::Memory* freed = nullptr;  // a free of memory that it uses
  uint64_t launches = 1;                  // how many alike it stands for

  // Null where it is not known.
  const format::KernelShape* shape() const {
    return !node && !opaque && launch.kind == format::LaunchKind::kKernel ? &launch.kernel : nullptr;
  }
};

// In order of stream and ordinal. They point into `windows`.
std::vector<Suspect> find_suspects(const Scene& scene, const std::vector<Window>& windows);

// The members of the group of collectives that the suspect stands for.
std::vector<const format::Collective*> group_of(const Scene& scene, const Suspect& suspect);

}  // namespace ncclguard::diagnosis::fault
