// The driver's exports and cuGetProcAddress.
#include <pthread.h>

#include <cstdlib>
#include <string_view>

#include "common/errors.h"
#include "common/export.h"
#include "common/settings.h"
#include "driver/api.h"

// Lets the shim label what it records as simulated.
extern "C" __attribute__((visibility("default"))) int ncclguard_simulated_driver() { return 1; }

namespace sim {
namespace {

constexpr int kFirstPerThreadVersion = 7000;

enum class Phase { kLoaded, kInitialized, kForked };
std::atomic<Phase> phase = Phase::kLoaded;

template <size_t size>
struct Name {
  char text[size];
  constexpr Name(const char (&literal)[size]) { std::char_traits<char>::copy(text, literal, size); }
};

constexpr bool works_uninitialized(std::string_view name) {
  return name == "cuInit" || name == "cuDriverGetVersion" || name == "cuGetProcAddress" ||
         name.starts_with("cuGetError");
}

CUresult admit(const char* name, bool per_thread) {
  if (phase != Phase::kInitialized) return CUDA_ERROR_NOT_INITIALIZED;
  per_thread_default = per_thread;
  api::not_ready = false;
  const Injection* rule = injected(Trigger::kCall, name);
  if (rule && rule->hang) hang_forever();
  return rule ? static_cast<CUresult>(rule->code) : CUDA_SUCCESS;
}

template <Name name, auto function, bool per_thread>
struct Entry;

template <Name name, class... Arguments, void (*function)(Arguments...), bool per_thread>
struct Entry<name, function, per_thread> {
  static CUresult call(Arguments... arguments) try {
    if constexpr (works_uninitialized(name.text)) {
      function(arguments...);
      return CUDA_SUCCESS;
    }
    if (CUresult refusal = admit(name.text, per_thread)) return refusal;
    std::lock_guard lock(driver_lock());
    function(arguments...);
    return api::not_ready ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
  } catch (CUresult error) {
    return error;
  }
};

struct Listed {
  std::string_view name;
  int version;
  void* legacy;
  void* per_thread;
};

#define ADDRESS(name, function, per_thread) reinterpret_cast<void*>(&Entry<name, api::function, per_thread>::call)
#define ENTRY(name, version, symbol, function) {#name, version, ADDRESS(#name, function, false), nullptr},
#define TWIN(name, version, symbol, function, suffix) \
  {#name, version, ADDRESS(#name, function, false), ADDRESS(#name, function, true)},
const Listed kEntries[] = {
#include "driver/entries.def"
};
#undef ENTRY
#undef TWIN

int installed_version() { return static_cast<int>(setting("CUDASIM_DRIVER_VERSION", CUDA_VERSION)); }

const ErrorWords& words_for(CUresult error, const char** out) {
  *out = nullptr;
  require(error_words(error));
  return *error_words(error);
}

}  // namespace

#define ENTRY(name, version, symbol, function) SIM_EXPORT_AS(symbol, &Entry<#name, api::function, false>::call)
#define TWIN(name, version, symbol, function, suffix)              \
  SIM_EXPORT_AS(symbol, &Entry<#name, api::function, false>::call) \
  SIM_EXPORT_AS(symbol##suffix, &Entry<#name, api::function, true>::call)
// The symbols are meant literally, and cuda.h would rename these.
#undef cuGetProcAddress
#undef cuDeviceGetUuid
#undef cuStreamGetCaptureInfo
#undef cuGraphAddKernelNode
#undef cuGraphAddDependencies
#undef cuGraphNodeGetDependencies
#include "driver/entries.def"

thread_local bool api::not_ready;

std::mutex& driver_lock() {
  static auto* lock = new std::mutex;
  return *lock;
}

void api::init(unsigned flags) {
  require(flags == 0);
  require(phase != Phase::kForked, CUDA_ERROR_NOT_INITIALIZED);
  require(device_count() > 0, CUDA_ERROR_NO_DEVICE);
  if (phase.exchange(Phase::kInitialized) == Phase::kLoaded) {
    pthread_atfork(nullptr, nullptr, [] { phase = Phase::kForked; });
  }
}

void api::driver_version(int* version) { *version = installed_version(); }
void api::error_name(CUresult error, const char** name) { *name = words_for(error, name).name; }
void api::error_string(CUresult error, const char** text) { *text = words_for(error, text).text; }

void api::proc_address(const char* name, void** function, int version, cuuint64_t flags,
                       CUdriverProcAddressQueryResult* status) {
  require(name && function);
  *function = nullptr;
  auto result = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  const int installed = installed_version();
  for (const Listed& entry : kEntries) {
    if (entry.name != name || entry.version > installed) continue;
    const bool twin = entry.per_thread && (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    if (version >= entry.version && (!twin || version >= kFirstPerThreadVersion)) {
      *function = twin ? entry.per_thread : entry.legacy;
    }
    result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (status) *status = result;
}

void api::proc_address_v1(const char* name, void** function, int version, cuuint64_t flags) {
  proc_address(name, function, version, flags, nullptr);
  require(*function, CUDA_ERROR_NOT_FOUND);
}

}  // namespace sim
