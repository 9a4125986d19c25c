// Whether the shim is armed in this process, and the order in which arming happens. Signal-safe.
#pragma once

#include <atomic>

namespace ncclguard::runtime {

// True from arming on; false again in a forked child.
inline std::atomic<bool> g_armed{false};
inline bool armed() { return g_armed.load(std::memory_order_acquire); }

// armed(), and not in a child of vfork or of a bare clone, which shares or copies the flag without being told.
bool armed_here();

// What the caller adds to arming, in the order in which it runs.
struct ArmingSteps {
  void (*open_storage)();
  void (*start)();   // the journal is ready, and armed() is still false
  void (*finish)();  // armed() is true
};

// Arms once. Returns armed().
bool arm_with(const ArmingSteps& steps);

// Whether arming has been tried, in this process or in the one that it was forked from.
bool arming_decided();

// Whether an abort should arm this process. A forked child of an armed parent arms only for a GPU, NCCL or the C API,
// since a helper's abort is not the job's.
bool may_arm_for_crash();

// For the start of the process, and for the child of a fork.
void note_start();
void note_fork();
void note_armed_parent();

}  // namespace ncclguard::runtime
