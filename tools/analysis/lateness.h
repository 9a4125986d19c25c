// How much longer each rank's own work takes than that of the ranks which do the same work.
//
// A rank's own work is its step less its waits in collectives. Both are durations on that rank, so no clocks are
// compared. Nor need waits be followed from group to group: a rank that is only held up waits longer, and works no
// longer.
#pragma once

#include <span>

#include "analysis/job.h"

namespace ncclguard::diagnosis {

inline constexpr size_t kWindowSteps = 28;  // a rank is judged by this many steps

// The job's, by the rank that has come furthest. All zeros where no step was found.
format::Pace pace_of(const Attempt& attempt);

inline bool is_measured(const format::Step& step) { return step.waited <= step.length && step.length != 0; }
inline double own_time(const format::Step& step) { return step.length - step.waited; }

// The lower of the two middle values, so that the faster of two ranks is the usual one. 0 for none.
double median(std::vector<double> values);

// What a step takes on a rank that is not slow, in microseconds.
struct UsualStep {
  double own = 0;
  double idle = 0;
  double spare = 0;
};

struct PeerSet {
  std::vector<const Process*> members;
  // By step, for those that most members have on record. With `past`, `own` is a multiple of each one's past.
  std::map<uint64_t, UsualStep> medians;
  // A pipeline's stages differ by design. Those without a replica are one set, and each is held to its earlier steps.
  std::unordered_map<const Process*, UsualStep> past;

  std::optional<UsualStep> usual(const Process& member, const format::Step& step) const;
};

std::vector<PeerSet> find_peer_sets(const Job& job);

}  // namespace ncclguard::diagnosis
