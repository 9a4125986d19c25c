// The qualified name within a mangled one, for where the demangler, which allocates, cannot be called. Signal-safe.
#pragma once

#include <string_view>

#include "safe/writer.h"

namespace ncclguard::safe {

// Each leaves out template arguments and parameters, and writes what it cannot decode as it is.
void write_function_name(Writer& out, std::string_view symbol);
void write_type_name(Writer& out, std::string_view mangled);

}  // namespace ncclguard::safe
