// The job's steps, and where each one's time went. A step is one round of the process's collectives.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "ncclguard/format/frames.h"
#include "ncclguard/format/layout.h"

namespace ncclguard::format {

using Micros = uint32_t;

// Rewritten at the end of each step.
struct Pace {
  static constexpr SectionKind kSection = SectionKind::kPace;
  uint64_t steps;  // how many have finished
  Nanos ended;     // the newest
  // Ranks do like work if they have the same role and a chain of links joins them. The role is 0 unless the step has
  // sends or receives, as a pipeline's stages do.
  uint32_t role;
  Micros length;                  // the median of the last few steps
  std::array<uint32_t, 4> links;  // Communicator::serial, or 0
};

inline constexpr Micros kNotMeasured = UINT32_MAX;

constexpr Micros micros(Nanos duration) {
  return static_cast<Micros>(std::min<Nanos>(duration / 1000, kNotMeasured - 1));
}

// The table keeps the newest steps whose numbers are multiples of each stride, so one step may be in it twice. The
// strides are primes, which a job's intervals for logging and saving seldom are.
inline constexpr std::array<uint64_t, 6> kStepStrides{1, 7, 43, 307, 2111, 14771};
inline constexpr size_t kStepsPerStride = 40;

struct Step {
  static constexpr SectionKind kSection = SectionKind::kSteps;
  uint64_t number;  // from 1
  Nanos ended;
  Micros length;
  Micros waited;  // the GPU was inside collectives and ran none of the job's kernels; or kNotMeasured
  Micros idle;    // the GPU had no work
  Micros spare;   // the host waited for the GPU, or got further ahead of it
};

// A stretch of the host's work during which the GPU was idle in most of the last steps. The table has the longest.
struct HostGap {
  static constexpr SectionKind kSection = SectionKind::kHostGaps;
  Micros length;  // in one step
  Site after;     // the launches on either side
  Site before;
  uint32_t padding;
};

static_assert(sizeof(Pace) == 40 && sizeof(Step) == 32 && sizeof(HostGap) == 16);

}  // namespace ncclguard::format
