// Loading the driver, choosing a device, and errors.
#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "common/errors.h"
#include "runtime/runtime.h"

namespace sim::runtime {
namespace {

constexpr int kMaxDevices = 128;
constexpr int kFirstPerThreadVersion = 7000;
constexpr int kResolverVersion = 12000;

thread_local cudaError_t last_error;
std::atomic<CUcontext> primaries[kMaxDevices];
std::atomic<bool> was_reset[kMaxDevices];

PFN_cuGetProcAddress_v12000 resolver() {
  static const auto function = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    void* exported = driver ? dlsym(driver, "cuGetProcAddress_v2") : nullptr;
    void* fetched = nullptr;
    if (exported) {
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(exported)("cuGetProcAddress", &fetched, kResolverVersion, 0,
                                                              nullptr);
    }
    return reinterpret_cast<PFN_cuGetProcAddress_v12000>(fetched);
  }();
  return function;
}

CUdevice current_device() {
  CUdevice device = 0;
  if (initialize() != cudaSuccess || DRIVER(cuCtxGetDevice, 2000)(&device) == CUDA_SUCCESS) return device;
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, 4000)(&context);
  return context
             ? static_cast<CUdevice>(std::find(primaries, primaries + kMaxDevices, context) - primaries) % kMaxDevices
             : 0;
}

cudaError_t select(int device) {
  if (device < 0 || device >= kMaxDevices) return cudaErrorInvalidDevice;
  CUcontext context = primaries[device];
  if (!context || was_reset[device]) {
    if (CUresult error = DRIVER(cuDevicePrimaryCtxRetain, 7000)(&context, device)) return cudaError_t(error);
    primaries[device] = context;
    was_reset[device] = false;
  }
  return cudaError_t(DRIVER(cuCtxSetCurrent, 4000)(context));
}

}  // namespace

thread_local bool per_thread_default;

void* driver_entry(const char* name, int version) {
  void* entry = nullptr;
  resolver()(name, &entry, per_thread_default ? std::max(version, kFirstPerThreadVersion) : version,
             per_thread_default ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  return entry;
}

cudaError_t initialize() {
  static const cudaError_t result = resolver() ? cudaError_t(DRIVER(cuInit, 2000)(0)) : cudaErrorInsufficientDriver;
  return result;
}

cudaError_t bind_context() {
  if (cudaError_t error = initialize()) return error;
  CUdevice device = 0;
  return DRIVER(cuCtxGetDevice, 2000)(&device) == CUDA_SUCCESS ? cudaSuccess : select(current_device());
}

cudaError_t note(int result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error == cudaSuccess || error == cudaErrorNotReady) return error;
  return last_error = error;
}

}  // namespace sim::runtime

using namespace sim::runtime;

cudaError_t cudaPeekAtLastError() { return last_error; }

// This clears a sticky error too, until the next call meets it again.
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return sim::error_words(error) ? sim::error_words(error)->text : "unrecognized error code";
}

const char* cudaGetErrorName(cudaError_t error) {
  return sim::error_words(error) ? sim::error_words(error)->name : "unrecognized error code";
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 0;
  return resolver() ? note(DRIVER(cuDriverGetVersion, 2020)(version)) : cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  if (cudaError_t error = initialize()) return note(error);
  if (flags == cudaEnableDefault && per_thread_default) flags = cudaEnablePerThreadDefaultStream;
  return note(resolver()(name, function, static_cast<int>(version), flags,
                         reinterpret_cast<CUdriverProcAddressQueryResult*>(status)));
}
PER_THREAD_TWIN(cudaGetDriverEntryPointByVersion, _ptsz)

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return initialize() ? note(initialize()) : note(DRIVER(cuDeviceGetCount, 2000)(count));
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return note(initialize());
}

cudaError_t cudaSetDevice(int device) { return note(initialize() ? initialize() : select(device)); }
cudaError_t cudaDeviceSynchronize() { return FORWARD(cuCtxSynchronize, 13000, nullptr); }

cudaError_t cudaDeviceReset() {
  if (cudaError_t error = initialize()) return note(error);
  const CUdevice device = current_device();
  const CUresult result = DRIVER(cuDevicePrimaryCtxReset, 11000)(device);
  was_reset[device] = true;
  return note(result);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (cudaError_t error = initialize()) return note(error);
  return note(DRIVER(cuDeviceGetAttribute, 2000)(value, CUdevice_attribute(attribute), device));
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  if (cudaError_t error = initialize()) return note(error);
  return note(DRIVER(cuDeviceGetPCIBusId, 4010)(text, size, device));
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return note(initialize());
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  if (cudaError_t error = cudaDeviceGetAttribute(&properties->major, cudaDevAttrComputeCapabilityMajor, device)) {
    return error;
  }
  cudaDeviceGetAttribute(&properties->multiProcessorCount, cudaDevAttrMultiProcessorCount, device);
  cudaDeviceGetAttribute(&properties->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock, device);
  cudaDeviceGetAttribute(&properties->maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor, device);
  for (int axis = 0; axis < 3; ++axis) {
    cudaDeviceGetAttribute(&properties->maxThreadsDim[axis], cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis), device);
    cudaDeviceGetAttribute(&properties->maxGridSize[axis], cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis), device);
  }
  cudaDeviceGetAttribute(&properties->warpSize, cudaDevAttrWarpSize, device);
  cudaDeviceGetAttribute(&properties->pciBusID, cudaDevAttrPciBusId, device);
  DRIVER(cuDeviceGetName, 2000)(properties->name, sizeof properties->name, device);
  DRIVER(cuDeviceGetUuid, 11040)(&properties->uuid, device);
  return note(DRIVER(cuDeviceTotalMem, 3020)(&properties->totalGlobalMem, device));
}
