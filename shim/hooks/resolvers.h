// Static runtimes and ctypes find their functions by name, through cuGetProcAddress and dlsym.
#pragma once

#include <cuda.h>

#include "hooks/call.h"

namespace ncclguard::hooks {

int resolve(Call& call, const char* name, void**& function, int& version, cuuint64_t flags,
            const void* status = nullptr);

}  // namespace ncclguard::hooks
