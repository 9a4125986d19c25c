// How much pruning must remove, and how long it may hold up a process that is ending. Signal-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "safe/system.h"

namespace ncclguard::journal {

struct Limit {
  uint64_t most = 0;
  std::optional<uint64_t> free_room;  // absent where the user chose `most`; pruning lowers it to what the disk has

  // Dossiers get a tenth of the room that the disk would have without them.
  uint64_t given(uint64_t taken) const {
    constexpr uint64_t kShare = 10;
    constexpr uint64_t kLeast = 1 << 20;
    return free_room ? std::min(most, std::max(kLeast, (*free_room + taken) / kShare)) : most;
  }
};

class Pace {
 public:
  static constexpr uint64_t kUsualWait = 60 * safe::kMillisecond;
  static constexpr uint64_t kLongestWait = 1500 * safe::kMillisecond;

  // The process is ending, and waits for pruning from now on.
  void hurry() { since_ = safe::now(); }

  bool ending() const { return since_ != 0; }
  bool hurried() const { return has_waited(kUsualWait); }
  bool out_of_time() const { return has_waited(kLongestWait); }

 private:
  bool has_waited(uint64_t duration) const { return ending() && safe::time_until(since_ + duration) == 0; }

  std::atomic<uint64_t> since_{0};
};

}  // namespace ncclguard::journal
