// The work that a process gave its GPUs, and how far that work got.
#pragma once

#include "ncclguard/format/frames.h"
#include "ncclguard/format/layout.h"

namespace ncclguard::format {

inline constexpr uint32_t kContextDestroyed = 1;
inline constexpr uint32_t kSingleConnection = 2;  // CUDA_DEVICE_MAX_CONNECTIONS=1
inline constexpr uint32_t kMarksFinal = 4;        // Stream::marked and Graph::passed were read after the error
inline constexpr uint32_t kMpsClient = 8;         // other processes share the GPU's context, and its sticky errors

struct Context {
  static constexpr SectionKind kSection = SectionKind::kContexts;
  uint32_t id;  // from 1, never reused
  uint32_t flags;
  int32_t device;               // the ordinal within this process
  uint32_t compute_capability;  // 90 for 9.0
  uint8_t uuid[16];
  Text name;
  Text pci;
  int32_t driver_version;
  int32_t error;  // the first sticky error
  Nanos error_time;
  // When polls stopped answering: the start of the poll that met the error, else the time another thread met it.
  // Queries stay truthful for a millisecond or more after a fault. So where `blind - Stream::polled` is less than
  // that, the stream's frontier was read after the fault; otherwise the fault may lie further on.
  Nanos blind;
  Nanos synchronized;  // the start of its newest synchronisation that succeeded: all earlier work has finished
  // These four are read from NVML every few seconds while the job takes steps. All are 0 until then.
  uint16_t clock_mhz;  // of the SMs
  uint16_t max_clock_mhz;
  uint16_t throttling;   // NVML's mask of reasons for lowered clocks
  uint16_t temperature;  // degrees Celsius
};

enum class LaunchKind : uint8_t {
  kKernel,
  kCopy,
  kMemset,
  kGraph,
  kWait,           // for an event of another stream. It has no tag and cannot fault.
  kCollectiveEnd,  // follows all that a group of collectives put on this stream, and stands for its guard kernels
  kExternalWait,   // for a value in memory, a semaphore or a host function. It is tagged, and cannot fault.
};

inline constexpr uint16_t kTagged = 1;         // an event follows it
inline constexpr uint16_t kMarked = 2;         // a stream write of its ordinal follows it
inline constexpr uint16_t kProgrammatic = 4;   // may start before its predecessor ends
inline constexpr uint16_t kOverlapped = 8;     // another thread was submitting: it may precede its predecessor
inline constexpr uint16_t kRefused = 16;       // the call returned an error other than a first sticky one
inline constexpr uint16_t kNcclKernel = 32;    // one of NCCL's kernels, by its name
inline constexpr uint16_t kMarkBefore = 64;    // GraphNode: a marker precedes it in its lane
inline constexpr uint16_t kUsesFreed = 128;    // GraphNode: its arguments point into memory that is freed by now
inline constexpr uint16_t kSynchronous = 256;  // a copy or memset that the host may wait for
// These three are set after a fault whose address is known, on graph nodes and unfinished launches. See GpuFault.
inline constexpr uint16_t kPointsAtFault = 512;    // an argument points at that address, or into the freed memory there
inline constexpr uint16_t kUsesAllocation = 1024;  // an argument points into the allocation at or near it
inline constexpr uint16_t kReachesFault = 8192;    // a stray argument lies below it, or one plus a multiple of another
inline constexpr uint16_t kManyThreads =
    16384;  // GraphNode: if all fault at once, even an urgent mark may not get through
inline constexpr uint16_t kMarkAfter = 2048;  // GraphNode: a mark follows it on a side branch
inline constexpr uint16_t kPlainMark = 4096;  // and has no priority, so the next kernel can fault before it has run

struct KernelShape {
  uint32_t grid[3];
  uint16_t block[3];
  uint16_t padding;
  uint32_t shared_bytes;
};
struct Transfer {
  uint64_t destination;  // addresses and size are 0 for a strided or batched transfer
  uint64_t source;
  uint64_t bytes;
};
struct Replay {
  uint64_t graph;   // Graph::id; 0 for a graph that was not recorded
  uint64_t number;  // from 1
};
struct Dependency {
  uint64_t stream;  // the wait ends when this stream has finished `ordinal`
  uint64_t ordinal;
};
struct AwaitedValue {
  uint64_t address;  // 0 where the wait is not for a value in memory
  uint64_t value;
};

// One operation on one stream, recorded before the driver gets it.
struct Launch {
  static constexpr SectionKind kSection = SectionKind::kLaunches;
  uint64_t seq;
  Nanos time;
  uint64_t ordinal;  // its place on the stream, from 1
  uint32_t stream;   // Stream::id
  uint32_t tid;
  Text name;  // the kernel's mangled name, or the driver call's
  Site site;
  LaunchKind kind;
  uint8_t padding;
  uint16_t flags;
  uint32_t padding2;
  uint64_t collective;  // Collective::seq of the first member of the group that it serves, or 0
  Nanos seen_finished;  // set on the newest finished operation of each poll that found progress
  union {
    KernelShape kernel;
    Transfer transfer;
    Replay replay;
    Dependency wait;
    AwaitedValue awaited;
  };
  uint64_t padding3;
};

inline constexpr uint32_t kDefaultStream = 1;
inline constexpr uint32_t kPerThreadStream = 2;
inline constexpr uint32_t kNonBlockingStream = 4;  // not ordered against the default stream
inline constexpr uint32_t kStreamDestroyed = 8;
// It stands for all of its context's streams that found the table full. Its operations are in no order and have no
// tags, and only a wait for the whole context shows them finished.
inline constexpr uint32_t kOverflowStream = 16;

// A slot is reused only after its stream was destroyed and seen to finish.
// The stream's frontier is its first operation above both `finished` and `marked`.
struct Stream {
  static constexpr SectionKind kSection = SectionKind::kStreams;
  uint32_t id;  // from 1 in order of first use, never reused
  uint32_t context;
  uint64_t handle;
  uint32_t flags;
  int32_t priority;
  uint64_t submitted;  // the newest ordinal
  uint64_t tagged;     // the newest ordinal with a tag; work is pending while `finished` is below it
  uint64_t padding[3];

  uint64_t finished;  // every operation up to this one was seen finished, by a poll or by the job's own waits
  // The newest stream write that landed. Under kMarksFinal, nothing after the next kMarked operation has started.
  uint64_t marked;
  Nanos polled;  // the start of the last poll that was answered
  Nanos moved;   // when a poll last found progress, or new work on an idle stream
  Launch held;   // a copy of a slow frontier, in case the ring wraps; out of date once its ordinal is finished
};

enum class MemoryEvent : uint32_t {
  kFree,
  kFreeAsync,
  kUnmap,
  kFailedAllocation,
  kMapAgain,           // a mapping or an allocation at addresses that may have been unmapped before
  kRetriedAllocation,  // it failed, and the allocator asked again with success
};

struct Memory {
  static constexpr SectionKind kSection = SectionKind::kMemory;
  uint64_t seq;
  Nanos time;  // when the call began
  uint64_t address;
  uint64_t bytes;
  uint64_t after_launch;  // the newest Launch::seq at that time
  MemoryEvent event;
  int32_t code;  // kFailedAllocation: the CUresult
  Site site;
  Site allocated_at;
  uint32_t tid;
  uint32_t in_nccl;  // 1 where the thread was inside an NCCL call
};

// A thread that calls NCCL or waits for the GPU.
struct Thread {
  static constexpr SectionKind kSection = SectionKind::kThreads;
  uint32_t tid;
  Text call;  // the call that it is inside now, or 0
  Nanos entered;
  Site site;
  uint32_t communicator;  // Communicator::serial
  uint64_t collective;    // Collective::seq
};

static_assert(sizeof(Context) == 80 && sizeof(Launch) == 96 && sizeof(Stream) == 192 && sizeof(Memory) == 64);
static_assert(sizeof(Thread) == 32);

}  // namespace ncclguard::format
