// After a fault, libcuda fetches the GPU's record of it from the kernel driver.
#include <cstdarg>

#include "fault/hardware_record.h"
#include "hooks/gate.h"
#include "hooks/process_next.h"
#include "loader/driver.h"
#include "safe/sanitizers.h"
#include "safe/system.h"

namespace ncclguard::hooks {
namespace {

constinit Next<int(int, unsigned long, ...)> g_ioctl("ioctl");

[[gnu::constructor]] void find() { find_ahead(g_ioctl); }

int control(int device, unsigned long request, void* argument) {
  const fault::Ioctl simulated = loader::driver().simulated_ioctl;
  const fault::Ioctl real = simulated != nullptr ? simulated : g_ioctl.get();
  const int result = real(device, request, argument);
  if (result == 0 && argument != nullptr) {
    const safe::KeepErrno keep_errno;
    const safe::HiddenFromSanitizers hidden;
    fault::observe_control(real, device, *static_cast<const vendor::Control*>(argument));
  }
  return result;
}

}  // namespace

// Named by a label, since C libraries declare it in different ways.
[[gnu::visibility("default")]] int device_call(int device, unsigned long request, ...) asm("ioctl");

int device_call(int device, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  const bool watched =
      static_cast<uint32_t>(request) == vendor::kControlRequest && g_watching_gpu.load(std::memory_order_acquire);
  return watched ? control(device, request, argument) : g_ioctl.get()(device, request, argument);
}

}  // namespace ncclguard::hooks
