#include "health/facts_nvml.h"

#include <dlfcn.h>

#include "callsite/forks.h"

namespace ncclguard::health::nvml {
namespace {

// This comes just after the job's first context, which is when it forks the workers that load its data.
void* open_library() {
  const callsite::BetweenForks between_forks(callsite::BetweenForks::IfForking::kWait);
  return dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
}

}  // namespace

Api load() {
  Api api;
  void* library = open_library();
  if (library == nullptr) return api;
#define NCCLGUARD_NVML_BIND(name, parameters) \
  if (void* found = dlsym(library, #name)) api.name = reinterpret_cast<decltype(api.name)>(found);
  NCCLGUARD_NVML_FUNCTIONS(NCCLGUARD_NVML_BIND)
#undef NCCLGUARD_NVML_BIND
  return api.nvmlInit_v2() == kSuccess ? api : Api();
}

}  // namespace ncclguard::health::nvml
