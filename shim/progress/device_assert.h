// The text of a failed device assert. The driver prints it to stderr in pieces, once for each failing GPU thread.
#pragma once

#include <cstdarg>

namespace ncclguard::progress {

// Looks at one vfprintf to stderr. It leaves `arguments` unread, and ignores every caller but the driver.
void observe_print(const void* caller, const char* pattern, va_list arguments);

// Call once the driver is loaded.
void watch_driver_prints();

}  // namespace ncclguard::progress
