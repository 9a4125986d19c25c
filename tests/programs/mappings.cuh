// Memory that is mapped page by page. cudaFree would wait for the GPU; unmapping does not, and is how expandable
// segments and a server's sleep give memory back.
#pragma once

#include <cuda.h>

#include "common.cuh"

template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  constexpr unsigned kVersion = 12'000;
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, kVersion, cudaEnableDefault, nullptr));
#else
  CHECK(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
  if (reinterpret_cast<Function*>(function)(arguments...) != CUDA_SUCCESS) fail(name, "the driver refused");
}
#define DRIVER(name, ...) call_driver<decltype(name)>(#name, __VA_ARGS__)

class Pages {
 public:
  // Reserves the addresses, and maps them all at once. A gap that stays unmapped may follow.
  explicit Pages(size_t count, size_t gap = 0, int handle_types = CU_MEM_HANDLE_TYPE_NONE) {
    properties_.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(handle_types);
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CHECK(cudaGetDevice(&properties_.location.id));
    DRIVER(cuMemGetAllocationGranularity, &bytes_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    DRIVER(cuMemAddressReserve, &address_, (count + gap) * bytes_, 0, 0, 0);
    map(0, count);
  }

  void map(size_t first, size_t count) const {
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    DRIVER(cuMemCreate, &handle, count * bytes_, &properties_, 0);
    DRIVER(cuMemMap, address_ + first * bytes_, count * bytes_, 0, handle, 0);
    DRIVER(cuMemSetAccess, address_ + first * bytes_, count * bytes_, &access, 1);
    DRIVER(cuMemRelease, handle);
  }
  void unmap(size_t first, size_t count) const { DRIVER(cuMemUnmap, address_ + first * bytes_, count * bytes_); }

  template <class T>
  T* at(size_t page) const {
    return reinterpret_cast<T*>(address_ + page * bytes_);
  }

 private:
  CUmemAllocationProp properties_{};
  CUdeviceptr address_ = 0;
  size_t bytes_ = 0;  // of a page
};
