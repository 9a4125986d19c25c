#include "runtime/runtime.h"

using sim::runtime::address;

namespace {
CUdeviceptr* as_address(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }
}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  *pointer = nullptr;
  return bytes ? FORWARD(cuMemAlloc, 3020, as_address(pointer), bytes) : cudaSuccess;
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  return FORWARD(cuMemAllocManaged, 6000, as_address(pointer), bytes, flags);
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return FORWARD(cuMemAllocAsync, 11020, as_address(pointer), bytes, stream);
}
PER_THREAD_TWIN(cudaMallocAsync, _ptsz)

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return FORWARD(cuMemFreeAsync, 11020, address(pointer), stream);
}
PER_THREAD_TWIN(cudaFreeAsync, _ptsz)

cudaError_t cudaFree(void* pointer) { return FORWARD(cuMemFree, 3020, address(pointer)); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return FORWARD(cuMemGetInfo, 3020, free, total); }

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return FORWARD(cuMemHostAlloc, 2020, pointer, bytes, flags);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault); }

// Memory that the driver does not know is no error.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
  if (cudaError_t error = sim::runtime::bind_context()) return sim::runtime::note(error);
  const auto ask = DRIVER(cuPointerGetAttribute, 4000);
  if (ask(&attributes->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address(pointer)) != CUDA_SUCCESS) return cudaSuccess;
  ask(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address(pointer));
  ask(static_cast<void*>(&attributes->devicePointer), CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address(pointer));
  if (attributes->type == cudaMemoryTypeHost) attributes->hostPointer = attributes->devicePointer;
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return FORWARD(cuIpcGetMemHandle, 4010, reinterpret_cast<CUipcMemHandle*>(handle), address(pointer));
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return FORWARD(cuMemcpyHtoD, 3020, address(to), from, bytes);
    case cudaMemcpyDeviceToHost:
      return FORWARD(cuMemcpyDtoH, 3020, to, address(from), bytes);
    case cudaMemcpyDeviceToDevice:
      return FORWARD(cuMemcpyDtoD, 3020, address(to), address(from), bytes);
    default:
      return FORWARD(cuMemcpy, 4000, address(to), address(from), bytes);
  }
}
PER_THREAD_TWIN(cudaMemcpy, _ptds)

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return FORWARD(cuMemcpyHtoDAsync, 3020, address(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
      return FORWARD(cuMemcpyDtoHAsync, 3020, to, address(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
      return FORWARD(cuMemcpyDtoDAsync, 3020, address(to), address(from), bytes, stream);
    default:
      return FORWARD(cuMemcpyAsync, 4000, address(to), address(from), bytes, stream);
  }
}
PER_THREAD_TWIN(cudaMemcpyAsync, _ptsz)

cudaError_t cudaMemset(void* pointer, int value, size_t bytes) {
  return FORWARD(cuMemsetD8, 3020, address(pointer), value, bytes);
}
PER_THREAD_TWIN(cudaMemset, _ptds)

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return FORWARD(cuMemsetD8Async, 3020, address(pointer), value, bytes, stream);
}
PER_THREAD_TWIN(cudaMemsetAsync, _ptsz)
