// Failures on the host: Python exceptions, CUDA errors that are not sticky, and failed allocations.
#pragma once

#include "ncclguard/format/collectives.h"
#include "ncclguard/format/work.h"

namespace ncclguard::format {

// Grows as a process gives its GPUs work. A process has gone on after an error if it grew by more than a barrier's
// worth.
constexpr uint64_t work_count(const Coverage& it) { return it.kernels + it.replayed_kernels + it.collectives; }
constexpr bool went_on(uint64_t work_then, uint64_t work_now) { return work_now > work_then + 4; }

// An exit or an abort answers an error only if it follows this soon.
inline constexpr Nanos kErrorToEnd = 10'000'000'000;

inline constexpr uint32_t kInChain = 1;         // it is another's `cause`
inline constexpr uint32_t kOnlyContext = 2;     // and that other was merely raised while this one was being handled
inline constexpr uint32_t kFatal = 4;           // it ended the process, or began a clean-up that hangs
inline constexpr uint32_t kUncaught = 8;        // by the program. Python or multiprocessing printed it.
inline constexpr uint32_t kLedToExit = 16;      // its handler asked for an exit with an error status
inline constexpr uint32_t kBeingHandled = 32;   // the main thread stands in an `except` or `finally` block for it
inline constexpr uint32_t kOutlived = 64;       // the program went on
inline constexpr uint32_t kFromPeerCall = 128;  // it was raised in torch.distributed or its like
inline constexpr uint32_t kPropagating = 256;   // the block that handles it will pass it on or exit
inline constexpr uint32_t kEndedThread = 512;

// A Python exception after which the process gave its GPUs no more work. Its causes are appended before it.
struct Exception {
  static constexpr SectionKind kSection = SectionKind::kExceptions;
  uint64_t seq;
  Nanos time;  // when the shim first saw it
  Text type;
  Text message;
  Site site;  // its traceback, continued by that of the worker process which it came from
  uint32_t flags;
  uint64_t cause;  // Exception::seq, or 0
};

inline constexpr uint32_t kKernelNotRun = 1;  // the call would have launched or loaded `kernel`
inline constexpr uint32_t kProvoked = 2;      // by a library or an autotuner that expects refusals

// A driver call that failed with an error that is not sticky. A repeat at the same site renews `time` and `work`.
struct CudaError {
  static constexpr SectionKind kSection = SectionKind::kCudaErrors;
  uint64_t seq;
  Nanos time;
  uint64_t work;    // work_count() at that time
  uint64_t launch;  // Launch::seq, or 0
  int32_t code;
  uint32_t flags;
  uint32_t repeats;
  uint32_t tid;
  Text call;
  Text kernel;
  Text reason;  // the driver's own words; drivers give them from CUDA 12.9 on
  Site site;
  KernelShape shape;
};

// All the allocations that one source line made, and that are still held.
struct Holder {
  uint64_t bytes;
  Site site;
  uint32_t count;
};

inline constexpr uint32_t kRetried = 1;  // the allocator asked again, and got the memory
inline constexpr uint32_t kAtLeast = 2;  // the allocator asked piece by piece, and `bytes` is how far it got

// The newest time that the job found no GPU memory. `bytes` and `total` are 0 where its own allocator refused.
struct OutOfMemory {
  static constexpr SectionKind kSection = SectionKind::kOutOfMemory;
  uint64_t seq;
  Nanos time;
  uint64_t work;
  uint64_t bytes;
  uint64_t free;
  uint64_t total;
  uint64_t held;  // by the process's allocations on that GPU
  Site site;
  uint32_t flags;
  uint32_t context;  // Context::id
  uint32_t tid;
  Holder holders[4];  // the largest first
};

static_assert(sizeof(Exception) == 40 && sizeof(CudaError) == 88 && sizeof(OutOfMemory) == 136);

}  // namespace ncclguard::format
