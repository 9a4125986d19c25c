// What the driver knows of a kernel, asked while it still answers. A handle is a CUfunction or a CUkernel.
#pragma once

#include <cstdint>
#include <vector>

#include "ncclguard/format.h"
#include "progress/arguments.h"
#include "progress/contexts.h"

namespace ncclguard::progress {

struct Kernel {
  format::Text name = 0;
  bool nccl = false;
  const PointerSlots* pointers = nullptr;  // null without memory
};

// For a launch with these parameters, which may be null.
Kernel kernel_of(void* handle, const Context& context, void** parameters);
// Lets other work hide the time that `kernel_of` takes to find it.
void prefetch_kernel(void* handle);

// All that were ever launched in the context, newest first.
std::vector<fault::LoadedKernel> loaded_kernels(const Context& context);

// Drivers before 12.3 cannot name a handle, so there the job's own lookups are noted.
void kernel_looked_up(void* handle, const char* name);
void kernel_aliased(void* handle, void* original);

// A module or context has gone, and its handles may come back as other kernels.
void kernels_unloaded();

}  // namespace ncclguard::progress
