#include "hooks/context_hooks.h"

#include "graph/executables.h"
#include "guard/red_zones.h"
#include "health/autopsy.h"
#include "health/python_hooks.h"
#include "hooks/gate.h"
#include "loader/driver.h"
#include "options/environment.h"
#include "options/launcher.h"
#include "options/options.h"
#include "progress/allocations.h"
#include "progress/graph_sources.h"
#include "progress/kernels.h"
#include "progress/poller.h"

namespace ncclguard::hooks {
namespace {

void forget(progress::Context& context) {
  context.abandoned = true;
  progress::streams_destroyed(context);
  progress::report_progress();
  graph::executables_destroyed(context);
  progress::graphs_destroyed(context);
  progress::allocations_destroyed(context);
  progress::kernels_unloaded();
  guard::red_zones_destroyed(context);
  safe::set_bits(context.record->flags, format::kContextDestroyed);
  context.handle = nullptr;
}

// `ended` says whether a successful call has really destroyed the context.
template <class Ended>
int end_context(Call& call, progress::Context* context, Ended ended) {
  const progress::PausedContext paused(context);
  const int result = call();
  if (context != nullptr && result == CUDA_SUCCESS && ended()) forget(*context);
  return result;
}

}  // namespace

int initialise(Call& call, unsigned /*flags*/) {
  const int result = call();
  const loader::Driver* driver = result == CUDA_SUCCESS && !options::disabled() ? loader::find_driver() : nullptr;
  if (driver != nullptr) health::prepare_autopsy(driver->library);
  if (options::disabled()) return result;
  health::note_cuda_started();
  health::hook_python(start);
  // A rank may wait for its peers, or keep them waiting, before it gives the GPU any work.
  const options::Launcher launcher = options::read_ranks(options::is_spawned_worker());
  if (launcher.rank >= 0 && launcher.world_size > 1) start();
  return result;
}

int destroy_context(Call& call, CUcontext handle) {
  return end_context(call, progress::known_context(handle), [] { return true; });
}

int destroy_green_context(Call& call, void* green) {
  CUcontext handle = nullptr;
  if (loader::driver().context_of_green != nullptr) loader::driver().context_of_green(&handle, green);
  return destroy_context(call, handle);
}

int release_primary_context(Call& call, CUdevice device) {
  return end_context(call, progress::known_primary_context(device), [&] {
    unsigned flags = 0;
    int active = 0;
    loader::driver().cuDevicePrimaryCtxGetState(device, &flags, &active);
    return active == 0;
  });
}

int reset_primary_context(Call& call, CUdevice device) {
  return end_context(call, progress::known_primary_context(device), [] { return true; });
}

}  // namespace ncclguard::hooks
