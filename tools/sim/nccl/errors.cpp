#include "nccl/errors.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <iterator>

#include "common/settings.h"

namespace sim::nccl {
namespace {
char last_warning[1024];  // as in NCCL: one buffer, no lock, never cleared
}

void warn(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(last_warning, sizeof last_warning, format, arguments);
  va_end(arguments);
  if (std::getenv("NCCL_DEBUG")) std::printf("simulated NCCL WARN %s\n", last_warning);
}

void check(cudaError_t error) {
  if (error) fail(ncclUnhandledCudaError, "Cuda failure %d '%s'", error, cudaGetErrorString(error));
}

void apply_injection(const char* call) {
  const Injection* rule = injected(Trigger::kCall, call);
  if (!rule) return;
  if (rule->hang) hang_forever();
  if (!rule->text.empty()) warn("%s", rule->text.c_str());
  throw static_cast<ncclResult_t>(rule->code);
}

}  // namespace sim::nccl

const char* ncclGetLastError(ncclComm_t) { return sim::nccl::last_warning; }

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {
      "no error",
      "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
      "unhandled system error (run with NCCL_DEBUG=INFO for details)",
      "internal error - please report this issue to the NCCL developers",
      "invalid argument (run with NCCL_DEBUG=WARN for details)",
      "invalid usage (run with NCCL_DEBUG=WARN for details)",
      "remote process exited or there was a network error",
      "NCCL operation in progress",
  };
  return static_cast<size_t>(result) < std::size(kTexts) ? kTexts[result] : "unknown result code";
}

ncclResult_t ncclGetVersion(int* version) {
  if (!version) return ncclInvalidArgument;
  *version = static_cast<int>(sim::setting("CUDASIM_NCCL_VERSION", NCCL_VERSION_CODE));
  return ncclSuccess;
}
