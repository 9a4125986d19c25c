// Communicators, the operations on them, and what the guard bands made of each.
#pragma once

#include "ncclguard/format/frames.h"
#include "ncclguard/format/layout.h"

namespace ncclguard::format {

enum class CommunicatorState : uint32_t { kJoining, kReady, kFailed, kClosing, kDestroyed, kAborted, kLeaked };
enum class CommunicatorOrigin : uint32_t { kUniqueId, kInitAll, kSplit, kShrink, kGrow, kUnseen };

inline constexpr uint32_t kNonBlockingCommunicator = 1;
inline constexpr uint32_t kMiscountedCommunicator = 2;  // the shim ran out of memory, and may have missed an operation

// One rank's end of a communicator. The slots of ended ones are reused, oldest first, once the table is full.
struct Communicator {
  static constexpr SectionKind kSection = SectionKind::kCommunicators;
  uint32_t serial;  // from 1 within the process, never reused
  CommunicatorState state;
  uint64_t id;      // the same on all its ranks; 0 for kUnseen. A fixed NCCL_COMM_ID repeats it in another run.
  uint64_t parent;  // the id that it was split, shrunk or grown from
  int32_t rank;     // this and `size` are -1 until known
  int32_t size;
  uint32_t context;  // Context::id
  CommunicatorOrigin origin;
  uint32_t flags;
  int32_t nccl_version;  // 22809 for 2.28.9
  Text library;          // the file that serves it
  Site site;
  Nanos created;
  Nanos ended;
  uint64_t collectives;  // the newest Collective::number, sends and receives apart
  uint64_t hash;         // the newest Collective::hash
  uint64_t alias;        // on the root of a grow: the id under which the new ranks know it
};

enum class Operation : uint8_t {
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kSend,
  kRecv,
  kPutSignal,  // this and the next two are one-sided: recorded and tagged, but not numbered
  kSignal,
  kWaitSignal,
};

enum class CollectiveState : uint8_t {
  kCalled,      // its call or its group has not returned
  kInProgress,  // a non-blocking communicator has yet to launch it
  kLaunched,    // it has finished when its stream has finished `ordinal`
  kDiscarded,   // refused, or in a group that failed or was only simulated. The next call takes its number.
};

inline constexpr int32_t kNoReduction = -1;
inline constexpr int32_t kUserReduction = -2;  // its handle differs by rank

enum class Check : uint8_t {
  kExtent,
  kRedZone,
  kInputCanary,
  kOutputCanary,
  kBorrowedBands,
  kStagingBands,
  kNanScan,
  kNanSample,
};
inline constexpr uint32_t kCheckCount = 8;
constexpr uint16_t bit(Check check) { return static_cast<uint16_t>(1U << static_cast<unsigned>(check)); }

// Why a check that would apply was not made.
enum class Skip : uint8_t {
  kNone,
  kUnknownType,    // or unknown communicator size
  kUnknownMemory,  // not device memory whose allocation was seen
  kFailedExtent,
  kNonBlocking,
  kSingleConnection,  // a kernel behind this collective would hold up other streams
  kNoRoom,            // too many operations in flight or in one group
  kNoKernels,         // the guard kernels could not be loaded or launched
  kNotStaged,         // strict: registered, captured or larger than the pool
  kCopyEngine,        // NCCL runs it without a kernel, so a guard kernel would make it wait for an SM
};
inline constexpr uint32_t kSkipCount = 10;

inline constexpr uint16_t kInPlace = 1;
inline constexpr uint16_t kWholeDigest = 2;      // `digest` covers every byte. Compare only digests of one sort.
inline constexpr uint16_t kBorrowedChanged = 4;  // bytes beside the output changed meanwhile; never a finding alone
inline constexpr uint16_t kInputHasNan = 8;

// One call, or one replay of a captured call.
struct Collective {
  static constexpr SectionKind kSection = SectionKind::kCollectives;
  uint64_t seq;
  Nanos time;
  uint64_t group;  // seq of its group's first member; its own where it stands alone
  // From 1 per communicator; sends and receives count per peer and direction. 0 for an empty collective.
  uint64_t number;
  // Covers the signatures of the communicator's collectives up to this one: operation, count, type, reduction and
  // root, or operation, bytes and root for those that only move bytes. 0 for sends and receives.
  uint64_t hash;
  uint64_t count;
  uint64_t input;
  uint64_t output;
  uint32_t communicator;  // Communicator::serial
  int32_t datatype;       // ncclDataType_t
  int32_t reduction;      // ncclRedOp_t, or one of the two above
  int32_t peer;           // root or peer within the communicator, or -1
  Site site;              // for a replay, where it was captured
  uint32_t tid;
  uint32_t stream;  // Stream::id; 0 where the stream is not tracked
  uint32_t graph;   // Graph::id for a replay
  uint64_t ordinal;
  uint64_t digest;      // of the output; valid where `checks` has kOutputCanary
  uint64_t nan_offset;  // in bytes, under kInputHasNan
  Nanos checked;        // when it was seen finished, and the guard kernels' result read
  Operation operation;
  CollectiveState state;
  Skip skipped;
  uint8_t element_bytes;  // 0 for an unknown type
  uint16_t flags;
  uint16_t checks;  // bit(Check) for each that was completed
};

// Barriers, counters and flags are no larger. They stay finite while a model is full of NaN.
inline constexpr uint64_t kLargestScalars = 16;

// A copy of the collective with which the present run of NaNs began, in case the ring wraps.
struct FirstNan {
  static constexpr SectionKind kSection = SectionKind::kFirstNan;
  uint64_t seq;  // 0 again once the same call was made without NaN
  Collective call;
};

// Totals over the life of the process.
struct Coverage {
  static constexpr SectionKind kSection = SectionKind::kCoverage;
  uint64_t kernels;           // accepted by the driver, NCCL's included; neither captured ones nor the shim's own
  uint64_t replayed_kernels;  // run by graph replays
  uint64_t transfers;
  uint64_t replays;
  uint64_t untagged;             // operations for which no event or stream slot was free
  uint64_t unseen_nccl_kernels;  // NCCL kernels in a process that made no visible NCCL call: it is linked statically
  uint64_t collectives;          // launched, replays included
  uint64_t event_queries;        // 1 once the job's cudaEventQuery was seen
  uint64_t checks[16];           // by Check
  uint64_t skips[16];            // by Skip
  // bit(SectionKind) for each table that lost a record for lack of room; docs/format.md says what each loss means.
  // A ring that wraps does not count. The reader sets kLaunches where a state record had no room for a busy stream.
  uint64_t overflowed;
};

static_assert(sizeof(Communicator) == 96 && sizeof(Collective) == 136 && sizeof(Coverage) == 328);

}  // namespace ncclguard::format
