#include "options/environment.h"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "ncclguard/settings.h"
#include "options/masking.h"
#include "safe/files.h"

namespace ncclguard::options {
namespace {

pid_t g_first_pid = 0;
bool g_errors_tolerated = false;

// The kernel puts the first environment on the main stack, above everything that setenv can allocate.
uintptr_t g_first_stack = 0;

}  // namespace

void remember_start() {
  if (g_first_pid != 0) return;
  g_first_pid = getpid();
  remember_secrets();
  g_first_stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const std::string_view handling = variable("TORCH_NCCL_ASYNC_ERROR_HANDLING");
  g_errors_tolerated = handling == "0" || handling == "2";
}

std::string_view variable(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? settings::trim(value) : "";
}

bool inherited(const char* name) { return reinterpret_cast<uintptr_t>(getenv(name)) > g_first_stack; }

bool started_with_errors_tolerated() { return g_errors_tolerated; }

bool is_spawned_worker() {
  char arguments[1024];
  return getpid() != g_first_pid ||
         safe::read_file("/proc/self/cmdline", arguments).find("--multiprocessing-fork") != std::string_view::npos;
}

}  // namespace ncclguard::options
