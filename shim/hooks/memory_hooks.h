// Allocating, freeing and asking about device memory.
#pragma once

#include <cuda.h>

#include "hooks/call.h"

namespace ncclguard::hooks {

int allocate(Call& call, const CUdeviceptr* base, size_t& bytes);
int allocate_pitched(Call& call, const CUdeviceptr* base, const size_t* pitch, size_t width, size_t height, unsigned);

int pooled_allocation(Call& call, const CUdeviceptr* base, size_t bytes);
int allocate_pooled(Call& call, const CUdeviceptr* base, size_t bytes, auto...) {
  return pooled_allocation(call, base, bytes);
}

// Memory that the guard kernels do not read, or not yet: only a failure is recorded.
int other_allocation(Call& call, size_t bytes);
int allocate_unmapped(Call& call, const void*, size_t bytes, auto...) { return other_allocation(call, bytes); }
int create_physical(Call& call, const CUmemGenericAllocationHandle*, size_t bytes,
                    const CUmemAllocationProp*& properties, unsigned long long);

int map(Call& call, CUdeviceptr base, size_t bytes, size_t, CUmemGenericAllocationHandle, unsigned long long);
int unmap(Call& call, CUdeviceptr base, size_t bytes);
int release(Call& call, CUdeviceptr base);
int release_on_stream(Call& call, CUdeviceptr base, CUstream stream);

int query_range(Call& call, const CUdeviceptr*, size_t* bytes, CUdeviceptr address);
int query_attribute(Call& call, void* value, CUpointer_attribute attribute, CUdeviceptr address);
int query_attributes(Call& call, unsigned count, const CUpointer_attribute* attributes, void** values,
                     CUdeviceptr address);
int export_memory(Call& call, const CUipcMemHandle*, CUdeviceptr address);

}  // namespace ncclguard::hooks
