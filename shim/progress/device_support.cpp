#include "progress/device_support.h"

#include <sys/mman.h>

#include <algorithm>

#include "loader/driver.h"

namespace ncclguard::progress {

using loader::driver;

bool PinnedMemory::pin(size_t bytes) {
  device_ = 0;
  // A fixed mapping over the old pages zeroes them without touching each.
  void* pages = mmap(host_, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (host_ != nullptr ? MAP_FIXED : 0), -1, 0);
  if (pages == MAP_FAILED) return false;
  host_ = pages;
  return driver().cuMemHostRegister(host_, bytes, CU_MEMHOSTREGISTER_DEVICEMAP) == CUDA_SUCCESS &&
         driver().cuMemHostGetDevicePointer(&device_, host_, 0) == CUDA_SUCCESS;
}

CUdeviceptr allocate_zeroed(size_t bytes, CUstream stream) {
  CUdeviceptr memory = 0;
  const bool made = stream != nullptr && driver().cuMemAlloc(&memory, bytes) == CUDA_SUCCESS &&
                    driver().cuMemsetD8Async(memory, 0, bytes, stream) == CUDA_SUCCESS &&
                    driver().cuStreamSynchronize(stream) == CUDA_SUCCESS;
  return made ? memory : 0;
}

CUmodule load_kernels(const char* image, std::initializer_list<std::pair<const char*, CUfunction*>> kernels) {
  CUmodule module = nullptr;
  if (driver().cuModuleLoadData(&module, image) != CUDA_SUCCESS) return nullptr;
  // Under lazy loading it is this lookup that loads a kernel, so that its first launch waits for nothing.
  const bool found = std::all_of(kernels.begin(), kernels.end(), [&](const auto& kernel) {
    return driver().cuModuleGetFunction(kernel.second, module, kernel.first) == CUDA_SUCCESS;
  });
  return found ? module : nullptr;
}

bool launch_own(const OwnLaunch& launch, void* parameter) {
  CUlaunchAttribute programmatic{};
  programmatic.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  programmatic.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = launch.blocks,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = launch.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .hStream = launch.stream,
                              .attrs = &programmatic,
                              .numAttrs = launch.programmatic ? 1U : 0U};
  return driver().cuLaunchKernelEx(&config, launch.kernel, &parameter, nullptr) == CUDA_SUCCESS;
}

}  // namespace ncclguard::progress
