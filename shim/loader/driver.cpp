#include "loader/driver.h"

#include <atomic>
#include <mutex>

#include "loader/lookup.h"
#include "options/options.h"
#include "safe/writer.h"

namespace ncclguard::loader {
namespace {

enum class State { kUnseen, kUsable, kTooOld };

std::atomic<State> g_state{State::kUnseen};
std::mutex g_mutex;

template <class Function>
bool fill(Function& member, void* library, const char* name) {
  member = reinterpret_cast<Function>(symbol(library, name));
  return member != nullptr;
}

// Returns the name of a call that the driver lacks, or null.
const char* fill_all(Driver& table, void* library) {
#define NCCLGUARD_QUOTE(name) #name
#define NCCLGUARD_FILL(name) \
  if (!fill(table.name, library, NCCLGUARD_QUOTE(name))) return NCCLGUARD_QUOTE(name);
  NCCLGUARD_DRIVER_CALLS(NCCLGUARD_FILL)
#define NCCLGUARD_FILL_AS(member, symbol) \
  if (!fill(table.member, library, symbol)) return symbol;
  NCCLGUARD_FILL_AS(capture_info, "cuStreamGetCaptureInfo_v2")
  NCCLGUARD_FILL_AS(add_kernel_node, "cuGraphAddKernelNode")
  NCCLGUARD_FILL_AS(add_edges, "cuGraphAddDependencies")
  NCCLGUARD_FILL_AS(plain_dependencies, "cuGraphNodeGetDependencies")
  if (!fill(table.kernel_node, library, "cuGraphKernelNodeGetParams_v2")) {
    NCCLGUARD_FILL_AS(kernel_node, "cuGraphKernelNodeGetParams")
  }
  fill(table.dependencies, library, "cuGraphNodeGetDependencies_v2");
  fill(table.function_of, library, "cuKernelGetFunction");
  fill(table.name_of[0], library, "cuFuncGetName");
  fill(table.name_of[1], library, "cuKernelGetName");
  fill(table.parameter_of[0], library, "cuFuncGetParamInfo");
  fill(table.parameter_of[1], library, "cuKernelGetParamInfo");
  fill(table.context_of_green, library, "cuCtxFromGreenCtx");
  fill(table.core_dump_setting, library, "cuCoredumpGetAttribute");
  table.library = library;
  table.simulated = symbol(library, "ncclguard_simulated_driver") != nullptr;
  fill(table.simulated_ioctl, library, "ncclguard_simulated_ioctl");
  return nullptr;
}

void look_for_driver() {
  // The lookups take the loader's lock, which a library's constructor may hold when it reaches a hook: so no mutex yet.
  void* library = loaded_library(kDriverLibrary);
  if (library == nullptr) return;
  Driver table{};
  const char* missing = fill_all(table, library);

  const std::lock_guard lock(g_mutex);
  if (g_state.load() != State::kUnseen) return;
  g_driver = table;
  g_state.store(missing == nullptr ? State::kUsable : State::kTooOld, std::memory_order_release);
  if (missing == nullptr) return;
  safe::Buffer<128> message;
  options::warn((message << "the CUDA driver lacks " << missing << "; GPU work is not watched").view());
}

}  // namespace

const Driver* find_driver() {
  if (g_state.load(std::memory_order_acquire) == State::kUnseen) look_for_driver();
  return g_state.load(std::memory_order_acquire) == State::kUsable ? &g_driver : nullptr;
}

CurrentContext::CurrentContext(CUcontext context) {
  CUcontext current = nullptr;
  if (context == nullptr || (driver().cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context)) return;
  pushed_ = driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

CurrentContext::~CurrentContext() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace ncclguard::loader
