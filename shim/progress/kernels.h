// What the driver knows of a kernel, asked while it still answers. A handle is a CUfunction or a CUkernel.
#pragma once

#include <cstdint>
#include <vector>

#include "ncclguard/format.h"

namespace ncclguard::progress {

struct Kernel {
  format::Text name = 0;
  bool nccl = false;
};

Kernel kernel_of(void* handle);

// Drivers before 12.3 cannot name a handle, so there the job's own lookups are noted.
void kernel_looked_up(void* handle, const char* name);
void kernel_aliased(void* handle, void* original);

// A module or context has gone, and its handles may come back as other kernels.
void kernels_unloaded();

// Every aligned 8-byte word of a launch's arguments: the pointers are among them.
std::vector<uint64_t> argument_words(void* handle, void** parameters, void** extra);

}  // namespace ncclguard::progress
