// What went wrong, as the process itself saw it.
#pragma once

#include "ncclguard/format/collectives.h"
#include "ncclguard/format/frames.h"
#include "ncclguard/format/layout.h"

namespace ncclguard::format {

enum class IncidentKind : uint32_t {
  kFault,         // a sticky CUDA error; `code` is the CUresult
  kDeviceAssert,  // `message` is the first failed device assert as the driver printed it; before or after its kFault.
                  // `call` is the Triton kernel that holds it.
  kNcclError,     // `code` is the ncclResult_t, `message` NCCL's own warning
  kBreach,        // see Breach
  kStall,
  kAbort,      // abort(); `call` and `message` are the type and text of the exception in flight, if any
  kSignal,     // `code` is the fatal signal
  kException,  // `call` and `message` are the type and text of the newest Exception that is kFatal
  kCudaError,  // an error exit followed a CudaError or an OutOfMemory; `code` is the CUresult
};

inline constexpr uint32_t kRecovered = 1;   // the job worked past it
inline constexpr uint32_t kRescued = 2;     // an abort that ended its own thread alone
inline constexpr uint32_t kByWatchdog = 4;  // an abort with which a watchdog answered a time-out or an error
inline constexpr uint32_t kNotRescued = 8;  // an abort after a sticky error that the policy `grace` could not hold back
inline constexpr uint32_t kBySanitizer = 16;  // a kAbort that is AddressSanitizer's report; `message` is its summary

enum class BreachKind : uint32_t {
  kNone,
  kTooSmall,      // the operation needs `bytes`, and `available` are there
  kFreed,         // the buffer lies in memory that was freed
  kOverlap,       // input and output overlap other than in place
  kRedZone,       // `bytes` were overwritten, from `offset` past the end of the allocation at `address` of `available`
  kInputWritten,  // the input changed in flight, first seen at `offset`; `bytes` of `available` probes differ
  kStagingBand,   // the operation wrote `bytes` outside its buffer, from `offset` relative to the buffer's start
};

enum class BufferRole : uint32_t { kInput, kOutput };

struct Breach {
  BreachKind kind;
  BufferRole buffer;
  uint64_t address;
  int64_t offset;
  uint64_t bytes;
  uint64_t available;
};

struct Incident {
  static constexpr SectionKind kSection = SectionKind::kIncidents;
  uint64_t seq;  // from 1, in order of occurrence
  Nanos time;
  IncidentKind kind;
  uint32_t flags;
  uint32_t repeats;  // later incidents folded into this one
  int32_t code;
  uint32_t tid;  // the thread that noticed, which is seldom the cause
  Text call;     // the call that returned the error
  char thread_name[16];
  Text message;
  Site site;
  uint32_t context;  // Context::id
  uint32_t stream;   // with `ordinal`, the operation that the queried event stood for
  uint64_t ordinal;
  uint64_t collective;    // Collective::seq
  uint32_t communicator;  // Communicator::serial
  int32_t cuda_code;      // kNcclError: the last CUDA call that failed beneath it
  Text cuda_call;
  // kByWatchdog: `stream`, `ordinal` and `collective` name the work that the thread had given up on, if that is known.
  // It last found that work unfinished this long before `time`.
  uint32_t polled_ms_ago;
  Breach breach;
};

}  // namespace ncclguard::format
