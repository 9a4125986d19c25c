// The GPU's own record of a fault, copied as libcuda fetches it from the kernel driver.
#pragma once

#include <optional>

#include "ncclguard/format.h"
#include "ncclguard/vendor/kernel_driver.h"

namespace ncclguard::fault {

struct HardwareRecord {
  format::AddressKind address_kind = format::AddressKind::kNotObserved;
  uint64_t address = 0;
  format::Access access = format::Access::kNotObserved;
  uint64_t lowest_pc = 0;  // of the multiprocessors that gave one
  uint64_t highest_pc = 0;
};

using Ioctl = int (*)(int, unsigned long, ...);

// Follows a control that `ioctl` has just carried out on `device`. It asks for nothing but the faulting page.
void observe_control(Ioctl ioctl, int device, const vendor::Control& control);

// A reply names no context, but the thread that fetched it is the one to return that context's error. So a process with
// several contexts may take only the calling thread's.
std::optional<HardwareRecord> take_hardware_record(bool of_any_thread);

}  // namespace ncclguard::fault
