// The programs and libraries that native frames lie in.
#pragma once

#include <cstdint>

namespace ncclguard::callsite::native {

// Puts the module that holds `address` into the journal, unless it is there already or the address is in none.
void record_module_at(uintptr_t address);

}  // namespace ncclguard::callsite::native
