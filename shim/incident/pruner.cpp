#include "incident/pruner.h"

#include "journal/journal.h"
#include "journal/prune.h"
#include "journal/storage.h"
#include "options/options.h"
#include "safe/worker.h"

namespace ncclguard::incident {
namespace {

// What is not done by then is left for a later process.
constexpr uint64_t kExitPatience = 2 * safe::kSecond;

std::atomic<bool> g_local_begun{false};
std::atomic<bool> g_mirror_wanted{false};
bool g_mirror_begun = false;  // the pruner's own

void prune_local() {
  if (!g_local_begun.exchange(true)) journal::prune(journal::local_folder(), options::get().keep_bytes);
}

uint64_t prune_what_is_due() {
  prune_local();
  if (g_mirror_wanted && !std::exchange(g_mirror_begun, true)) {
    journal::prune(*journal::mirror_folder(), options::get().keep_bytes);
  }
  return safe::kForever;
}

constinit safe::Worker g_pruner(prune_what_is_due);

}  // namespace

void start_pruner() { g_pruner.start("ncclguard-prune"); }

// One rank does it: thousands that each walk thousands of folders would bring a file server down.
void prune_mirror() {
  if (safe::load(journal::process().rank) <= 0 && !g_mirror_wanted.exchange(true)) g_pruner.request();
}

void finish_pruning() {
  if (g_pruner.running()) {
    g_pruner.finish(kExitPatience);
  } else {
    prune_local();
  }
}

}  // namespace ncclguard::incident
