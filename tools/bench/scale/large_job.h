// The journals of a large job after a long run, in each of the ways in which such a job ends.
#pragma once

#include <cstdint>
#include <string>

namespace ncclguard::bench {

inline constexpr int kRanksPerNode = 8;
inline constexpr uint64_t kCollectiveRing = 16384;

enum class Failure {
  kNone,
  kSlow,        // all still run, and the culprit's GPU is slow
  kStall,       // the culprit stopped calling, and the others still wait
  kTimeOut,     // the same, after their watchdogs have given up
  kMismatch,    // the culprit's last call has another size
  kFault,       // the culprit's kernel faulted, and the others timed out
  kFaultOnAll,  // the same kernel faulted on every rank
  kCrash,       // the culprit crashed, and NCCL told all others
  kCrashOnAll,  // every rank crashed at the same line
  kHang,        // all ranks are in a collective that does not finish
};

struct LargeJob {
  Failure failure = Failure::kNone;
  int ranks = 0;
  int64_t now = 0;          // if set, the wall time of the ranks' last signs of life
  bool on_network = false;  // only state records are there

  int culprit() const { return ranks * 2 / 3; }
  // Every ring has the shim's size and has wrapped. With fewer than kCollectiveRing `collectives`, the older records
  // of all rings but the facts' are holes in the file.
  void write(const std::string& folder, int rank, uint64_t collectives) const;
};

}  // namespace ncclguard::bench
