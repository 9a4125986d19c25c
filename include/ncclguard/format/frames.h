// Call stacks, stored as a tree of frames so that stacks share their outer parts. A stack is Python's or native,
// except that a crash's native frames are followed by the thread's Python frames.
#pragma once

#include "ncclguard/format/layout.h"

namespace ncclguard::format {

// A call site: 1 + the index of its innermost Frame, with the flags below. 0 is "not observed".
using Site = uint32_t;
inline constexpr Site kSiteFrameMask = 0x00ff'ffff;
inline constexpr Site kSiteBackward = 1U << 31;  // an autograd thread's launch; the frames are the pending backward()
inline constexpr Site kSiteSampled = 1U << 30;   // taken at an earlier launch of this kernel on this thread
inline constexpr Site kSiteCut = 1U << 29;       // the stack was deeper; its outer frames are missing
inline constexpr Site kSiteNoRoom = 1U << 28;    // it has no frames, because the frame or text table was full

enum class FrameKind : uint32_t { kAbsent, kPython, kNative };

struct Frame {
  static constexpr SectionKind kSection = SectionKind::kFrames;
  FrameKind kind;
  uint32_t caller;    // 1 + index, or 0 for the outermost frame
  Text file;          // Python
  Text function;      // Python
  uint64_t position;  // Python: the line, or 0 for none. Native: the return address, inside some Module.
};

struct Module {
  static constexpr SectionKind kSection = SectionKind::kModules;
  uint64_t end;
  uint64_t start;
  uint64_t load_bias;
  Text path;
  Text build_id;  // lower-case hex
};

// The driver's core dump under NCCLGUARD_AUTOPSY, beside the journal.
inline constexpr const char* kCoreDumpFile = "gpu.core";

inline constexpr uint32_t kMainThread = 1;
inline constexpr uint32_t kWaitsForPeers = 2;  // the main thread is inside Gloo, the store or MPI

// Where one thread stood during a stall or a long idle spell, or when a signal ended the process. One snapshot's
// records share their time, which is renewed in place while nothing changes. The main thread's record comes last.
struct ThreadStack {
  static constexpr SectionKind kSection = SectionKind::kThreadStacks;
  uint64_t seq;
  Nanos time;
  uint32_t tid;
  uint32_t flags;
  Site site;
  Text wait;  // its state and system call, from /proc
  char name[16];
  Nanos since;  // the main thread's: the first of the snapshots in a row that found it there
};

static_assert(sizeof(Frame) == 24 && sizeof(Module) == 32 && sizeof(ThreadStack) == 56);

}  // namespace ncclguard::format
