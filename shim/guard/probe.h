// What the guard kernels are told and what they answer. Shared by the host and the kernels.
#pragma once

#include <cstdint>

namespace ncclguard::guard {

// A block has a thread for each sample of a buffer, and for each byte of a zone or band.
inline constexpr unsigned kSamples = 256;
inline constexpr unsigned kBandBytes = kSamples;
inline constexpr unsigned kBorrowedBytes = 64;
inline constexpr uint8_t kPattern = 0xcb;
inline constexpr unsigned kProbesPerLaunch = 8;
inline constexpr uint32_t kNoOffset = UINT32_MAX;

struct Span {
  uint64_t address;
  uint64_t bytes;
};

// The pattern is there once the context's count of filled zones has reached `serial`.
struct Zone {
  uint64_t address;
  uint32_t bytes;
  uint32_t serial;
};

inline constexpr uint32_t kSwept = 1;     // samples come from the sweep kernel, which reads every byte
inline constexpr uint32_t kScanned = 2;   // and it looked for NaN
inline constexpr uint32_t kCaptured = 4;  // a copy of the graph may outlive the slot, so its owner is checked
inline constexpr uint32_t kIdle = 8;      // it has no slot, and only keeps a graph's shape

// An element is NaN when its bits, less the sign, exceed `infinity`.
struct NanRule {
  uint64_t infinity;
  uint32_t element_bytes;  // 0 for no scan
};

// The checks of one operation. An empty span is not checked.
struct Probe {
  Span input;
  Span output;
  Span borrowed[2];
  Zone zones[2];  // behind the allocations of the input and the output
  Span staged;    // with a band on either side
  Span sampled;   // the input, where the opening kernel looks for NaN among its samples
  NanRule nan;
  uint32_t slot;
  uint32_t owner;
  uint32_t flags;
  uint32_t padding;
};

// Device memory, from the opening kernel to the closing one.
struct Scratch {
  uint32_t input[kSamples];
  uint8_t borrowed[2][kBorrowedBytes];
  uint8_t nan[kSamples];  // 1 + the offset of a NaN within each sample, or 0
  uint32_t owner;
  uint32_t runs;
  uint64_t opened;  // by the GPU's timer
};

// Strict mode only: a word for each chunk of a buffer.
using Chunks = uint32_t[kSamples];
struct Sweeps {
  Chunks before;
  Chunks after;
  Chunks output;
  Chunks first_nan;  // in elements from the chunk's start
};

// Which of a check's samples or bytes differed.
struct Damage {
  uint32_t count;
  uint32_t first;
  uint32_t last;
};

enum DamageKind : unsigned { kInputDamage, kInputZone, kOutputZone, kLowBand, kHighBand, kDamageKinds };

// A result is one word, so that it needs no fence: the run's number, the flags below, and the output's digest.
inline constexpr unsigned kRunShift = 40;
inline constexpr uint64_t kRunMask = 0xff'ffff;
inline constexpr uint64_t kSawNan = uint64_t{1} << 32;
inline constexpr uint64_t kSawBorrowedChange = uint64_t{1} << 33;
inline constexpr uint64_t kSawZone = uint64_t{1} << 34;
inline constexpr uint64_t kWritten = uint64_t{1} << 35;
inline constexpr unsigned kRecentRuns = 8;
inline constexpr uint64_t kLongestDuration = (uint64_t{1} << kRunShift) - 1;

// Host memory. Damage is written once and stays, however many replays follow before the host looks.
struct Answer {
  uint64_t results[kRecentRuns];  // by the run's number
  uint64_t
      durations[kRecentRuns];  // the run's number, above the nanoseconds from the opening kernel to the closing one
  uint64_t first_nan;          // the chunk, above the element within it; or the sample, above the byte
  Damage damage[kDamageKinds];
  uint32_t damaged_run;
  uint32_t owner;  // written by the host
  uint32_t padding;
};

struct GuardMemory {
  Scratch* scratch;
  Sweeps* sweeps;
  Answer* answers;
  const uint32_t* zones_filled;
};

// The driver copies all of a kernel's arguments at each launch, so an operation that runs alone has kernels of its own.
template <unsigned Count>
struct ProbeArguments {
  GuardMemory memory;
  Probe probes[Count];
};

struct SweepArguments {
  Span buffer;
  uint32_t* digests;
  uint32_t* first_nan;
  NanRule nan;
  const uint32_t* slot_owner;  // null unless captured
  uint32_t owner;
};

#ifdef __CUDACC__
#define NCCLGUARD_BOTH __host__ __device__
#else
#define NCCLGUARD_BOTH
#endif

// Samples are 4 bytes wide. They cover a small buffer whole, and a larger one evenly from its first word to its last.
NCCLGUARD_BOTH constexpr uint64_t sample_offset(uint64_t bytes, unsigned sample) {
  if (bytes <= uint64_t{4} * kSamples) return uint64_t{4} * sample;
  return sample == kSamples - 1 ? bytes - 4 : ((bytes - 4) * sample / (kSamples - 1)) & ~uint64_t{3};
}

NCCLGUARD_BOTH constexpr uint64_t chunk_bytes(uint64_t bytes) {
  return ((bytes + kSamples - 1) / kSamples + 7) & ~uint64_t{7};
}

}  // namespace ncclguard::guard
