// Linked with the shim's objects, this gives a shim whose parts can be taken out and put back while a job runs. Two
// processes differ by more than a part costs, but the steps of one process do not.
#include "options/options.h"
#include "runtime/arming.h"

using namespace ncclguard;

// Call it while the GPU is idle. Without `recording`, each hook only forwards its call.
extern "C" [[gnu::visibility("default")]] void bench_switch(bool recording, bool tags, bool guard_bands) {
  options::Options& settings = options::g_options;
  settings.tags = tags ? format::TagMode::kLaunch : format::TagMode::kCollective;
  settings.canary = guard_bands ? format::CanaryMode::kWatch : format::CanaryMode::kOff;
  runtime::g_armed = recording;
}
