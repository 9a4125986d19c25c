// The driver reports a device assert only by printing it.
#include <dlfcn.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "loader/lookup.h"
#include "progress/device_assert.h"
#include "runtime/arming.h"
#include "safe/system.h"

namespace ncclguard::hooks {

// Named by a label, since stdio.h may define vfprintf inline.
[[gnu::visibility("default")]] int print(FILE* file, const char* pattern, va_list arguments) asm("vfprintf");

int print(FILE* file, const char* pattern, va_list arguments) {
  static constinit std::atomic<void*> real{nullptr};
  {
    const safe::KeepErrno keep_errno;
    if (real.load(std::memory_order_relaxed) == nullptr) real = loader::symbol(RTLD_NEXT, "vfprintf");
    if (file == stderr && runtime::armed()) progress::observe_print(__builtin_return_address(0), pattern, arguments);
  }
  return reinterpret_cast<decltype(&print)>(real.load(std::memory_order_relaxed))(file, pattern, arguments);
}

}  // namespace ncclguard::hooks
