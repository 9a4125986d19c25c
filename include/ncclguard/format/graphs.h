// The graphs that a process instantiated, and how far their replays got.
#pragma once

#include "ncclguard/format/work.h"

namespace ncclguard::format {

inline constexpr uint32_t kGraphLanes = 8;
inline constexpr uint8_t kUnmarkedLane = 255;
inline constexpr uint32_t kGraphIncomplete = 1;  // some nodes found no room
inline constexpr uint32_t kGraphDestroyed = 2;
inline constexpr uint32_t kGraphFollowsRemaps = 4;  // without it, a node keeps kUsesFreed once its memory is back
inline constexpr uint32_t kGraphSideMarks = 8;
inline constexpr uint32_t kGraphCommunicates = 16;  // a collective was captured into it

// An executable graph, from its instantiation or an update to the next update. A lane is a chain of its kernels, each
// of which depends on the one before.
//
// With kGraphSideMarks, marks follow kernels on a branch of their own. The newest mark of lane l to run was in replay
// `begun[l]`, and followed the node at position `passed[l] - 1`.
//
// Without it the markers stand in line, before the nodes with kMarkBefore, and count. In replay r,
// `passed[l] - (r - 1) * markers[l]` of lane l's have run. A value outside 0 to markers[l] says that r is not the
// running replay, or that the graph also ran as a clone or child.
struct Graph {
  static constexpr SectionKind kSection = SectionKind::kGraphs;
  uint32_t id;  // from 1, never reused
  uint32_t context;
  Nanos captured;
  Site site;  // of its first node
  uint32_t flags;
  uint32_t nodes;
  uint32_t edited;  // replays up to this one, modulo 2^32, may have run other kernels than the nodes name
  uint64_t replays;
  union {
    uint32_t markers[kGraphLanes];
    uint32_t begun[kGraphLanes];  // modulo 2^32; valid under kMarksFinal
  };
  uint32_t passed[kGraphLanes];  // valid under kMarksFinal
  Memory freed;                  // the newest free of memory that a kUsesFreed node points into
};

// A kernel, copy, memset or collective. One of the kind kGraph stands for a body whose nodes cannot be listed.
struct GraphNode {
  static constexpr SectionKind kSection = SectionKind::kGraphNodes;
  uint32_t graph;     // Graph::id
  uint32_t position;  // from 0, in order of creation, except that a node follows all that it depends on
  Text name;
  Site site;
  LaunchKind kind;
  uint8_t lane;  // or kUnmarkedLane
  uint16_t flags;
  // These say how many positions back another node is. They are 0 for none, and for one that is too far back.
  uint8_t after[2];  // the last nodes that it depends on
  uint8_t awaits;    // a node whose mark, if it has one, must have run before this one starts
  uint8_t padding;
};

static_assert(sizeof(Graph) == 168 && sizeof(GraphNode) == 24);

}  // namespace ncclguard::format
