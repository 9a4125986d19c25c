// Shared by the host and the kernels that mark a graph's progress.
#pragma once

#include <cstdint>

namespace ncclguard::progress {

// A lane's word in host memory. Only its first mark writes `replay`.
struct LaneWord {
  uint32_t passed;  // 1 + the position of the node that the newest mark follows
  uint32_t replay;
};

// A graph's words, of which there is one set in host memory and one on the device.
struct GraphWords {
  static constexpr unsigned kLanes = 8;
  // On the device: the graph's id above a count of replays. A word with another graph's id starts again from 0, so
  // nothing has to reset it.
  uint64_t lanes[kLanes];
  // On the device, when the timed lane's first mark ran. On the host, the nanoseconds from that to its last mark.
  uint64_t time;
};

inline constexpr uint32_t kOpensLane = 1;
inline constexpr uint32_t kStartsTimer = 2;
inline constexpr uint32_t kStopsTimer = 4;

// The marks without a role are a kernel of their own, which does one store: every further access slows the graph.
struct MarkArguments {
  uint64_t host;    // GraphWords
  uint64_t device;  // GraphWords
  uint32_t graph;
  uint32_t lane;
  uint32_t passed;
  uint32_t roles;
};

}  // namespace ncclguard::progress
