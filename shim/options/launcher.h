// Who the launcher says that this process is. Signal-safe.
#pragma once

#include <cstdint>
#include <string_view>

namespace ncclguard::options {

// A number is -1, and `job` is empty, where no launcher gave one that can be trusted.
struct Launcher {
  int32_t rank = -1;
  int32_t world_size = -1;
  int32_t local_rank = -1;
  int32_t restart_count = -1;
  std::string_view job;
};

// `spawned_worker`: the process got its environment from a program that a launcher started, not from the launcher.
// `job` holds until the next call, and two threads must not call at once.
Launcher read_launcher(bool spawned_worker);

// The rank, the world size and the local rank alone. Any thread may call it.
Launcher read_ranks(bool spawned_worker);

}  // namespace ncclguard::options
