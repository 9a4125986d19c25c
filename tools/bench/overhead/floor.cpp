// A preload that asks of the driver what the design cannot do without, and records nothing: an event after each launch,
// and two empty kernels around each all-reduce. No poller reads the events. What it costs is the floor for the shim.
#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr size_t kEvents = 16;
constexpr const char* kEmptyKernel = ".version 7.0\n.target sm_75\n.address_size 64\n.entry empty() { ret; }";

#if defined(__aarch64__)
constexpr const char* kFirstGlibc = "GLIBC_2.17";
#else
constexpr const char* kFirstGlibc = "GLIBC_2.2.5";
#endif

using Lookup = void* (*)(void*, const char*);

Lookup real_dlsym() {
  static const auto kReal = reinterpret_cast<Lookup>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibc));
  return kReal;
}

void require(bool done, const char* what) {
  if (done) return;
  std::fprintf(stderr, "floor: %s failed\n", what);
  std::abort();
}

template <class Function>
Function* find(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  void* function = handle != nullptr ? real_dlsym()(handle, name) : nullptr;
  require(function != nullptr, name);
  return reinterpret_cast<Function*>(function);
}

#define DRIVER(name)                                                         \
  ([] {                                                                      \
    static auto* const kFound = find<decltype(name)>("libcuda.so.1", #name); \
    return kFound;                                                           \
  }())

std::array<CUevent, kEvents> make_events() {
  std::array<CUevent, kEvents> events{};
  for (CUevent& event : events) {
    require(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS, "making an event");
  }
  std::fputs("floor: started\n", stderr);
  return events;
}

void record_event(CUstream stream) {
  static std::atomic<size_t> recorded{0};
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (DRIVER(cuStreamIsCapturing)(stream, &capture) != CUDA_SUCCESS || capture != CU_STREAM_CAPTURE_STATUS_NONE) return;
  static const auto kMade = make_events();
  require(DRIVER(cuEventRecord)(kMade[recorded++ % kEvents], stream) == CUDA_SUCCESS, "recording an event");
}

CUfunction load_empty_kernel() {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  require(DRIVER(cuModuleLoadData)(&module, kEmptyKernel) == CUDA_SUCCESS &&
              DRIVER(cuModuleGetFunction)(&kernel, module, "empty") == CUDA_SUCCESS,
          "loading a kernel");
  return kernel;
}

void launch_empty_kernel(CUstream stream) {
  static auto* const kKernel = load_empty_kernel();
  require(DRIVER(cuLaunchKernel)(kKernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr) == CUDA_SUCCESS, "a launch");
}

CUresult launch(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                void** extra) {
  const CUresult result = DRIVER(cuLaunchKernel)(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                                 shared_bytes, stream, parameters, extra);
  record_event(stream);
  return result;
}

CUresult launch_configured(const CUlaunchConfig* config, CUfunction kernel, void** parameters, void** extra) {
  const CUresult result = DRIVER(cuLaunchKernelEx)(config, kernel, parameters, extra);
  record_event(config->hStream);
  return result;
}

CUresult get_address(const char* name, void** function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* status) {
  const CUresult result = DRIVER(cuGetProcAddress_v2)(name, function, version, flags, status);
  if (result != CUDA_SUCCESS) return result;
  if (*function == DRIVER(cuGetProcAddress_v2)) *function = reinterpret_cast<void*>(get_address);
  if (*function == DRIVER(cuLaunchKernel)) *function = reinterpret_cast<void*>(launch);
  if (*function == DRIVER(cuLaunchKernelEx)) *function = reinterpret_cast<void*>(launch_configured);
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" void* dlsym(void* handle, const char* name) noexcept {
  if (std::string_view(name) == "cuGetProcAddress_v2") return reinterpret_cast<void*>(get_address);
  return real_dlsym()(handle, name);
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t communicator, cudaStream_t stream) {
  static auto* const kReal = find<decltype(ncclAllReduce)>("libnccl.so.2", "ncclAllReduce");
  launch_empty_kernel(stream);
  const ncclResult_t result = kReal(input, output, count, type, reduction, communicator, stream);
  launch_empty_kernel(stream);
  record_event(stream);
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
