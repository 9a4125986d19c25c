#include "runtime/pruner.h"

#include "journal/journal.h"
#include "journal/prune.h"
#include "journal/storage.h"
#include "safe/worker.h"

namespace ncclguard::runtime {
namespace {

// Pruning stops by itself before this, unless its file system hangs.
constexpr uint64_t kExitTimeout = journal::Pace::kLongestWait + safe::kSecond / 2;

constinit journal::Pace g_pace;
std::atomic<bool> g_mirror_wanted{false};
std::atomic<bool> g_mirror_full{false};
std::atomic<bool> g_clean_exit{false};

// Each thread's own: whether its last walk was a long one.
bool g_local_is_slow = false;
bool g_mirror_is_slow = false;

// A clean run leaves so little that it is not worth a second long walk.
bool should_scan(bool slow) { return !slow || !g_pace.ending() || !g_clean_exit; }

uint64_t prune_local_folder() {
  if (journal::local_folder().created() && should_scan(g_local_is_slow))
    g_local_is_slow = journal::prune(journal::local_folder(), journal::keep_limit(), g_pace);
  return safe::kForever;
}

uint64_t prune_mirror_folder() {
  journal::Limit limit = journal::keep_limit();
  // A local disk tells how much room it has, and trimming may be about to free some.
  if (limit.free_room && g_mirror_full && journal::mirror_is_remote()) limit.free_room = 0;
  if (g_mirror_wanted && should_scan(g_mirror_is_slow))
    g_mirror_is_slow = journal::prune(*journal::mirror_folder(), limit, g_pace) || journal::mirror_is_remote();
  return safe::kForever;
}

constinit safe::Worker g_local_pruner(prune_local_folder);
constinit safe::Worker g_mirror_pruner(prune_mirror_folder);

}  // namespace

void start_pruner() {
  g_local_pruner.start("ncclguard-prune");
  if (journal::mirror_folder() != nullptr) g_mirror_pruner.start("ncclguard-prune");
}

// On a network one rank does it: thousands that each walk thousands of folders would bring a file server down.
void prune_mirror(bool full) {
  if (journal::mirror_is_remote() && safe::load(journal::process().rank) > 0) return;
  const bool newly_full = full && !g_mirror_full.exchange(true);
  if (!g_mirror_wanted.exchange(true) || newly_full) g_mirror_pruner.request();
}

void finish_pruning(bool mirror_written, bool clean_exit) {
  g_clean_exit = clean_exit;
  g_pace.hurry();
  const uint64_t deadline = safe::deadline_in(kExitTimeout);
  g_mirror_pruner.request();
  g_local_pruner.run_round(kExitTimeout);
  if (mirror_written || g_mirror_full || !journal::mirror_is_remote())
    g_mirror_pruner.finish(safe::time_until(deadline));
}

}  // namespace ncclguard::runtime
