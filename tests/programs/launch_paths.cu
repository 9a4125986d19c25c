// Launches one kernel by every way there is to reach the driver, and prints how many ran.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "common.cuh"

__global__ void count_launch(int* launches) { atomicAdd(launches, 1); }

static void check(CUresult result, const char* call) { check(static_cast<cudaError_t>(result), call); }

namespace {

constexpr int kLaunchVersion = 7000;
constexpr int kLaunchExVersion = 11060;
constexpr int kOldResolverVersion = 11030;
constexpr int kResolverVersion = 12000;

void* exported(const char* name) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL), name);
  if (function == nullptr) fail(name, "the driver does not export it");
  return function;
}

void* fetch(void* resolver, const char* name, int version, cuuint64_t flags = 0) {
  void* function = nullptr;
  CHECK(reinterpret_cast<PFN_cuGetProcAddress_v12000>(resolver)(name, &function, version, flags, nullptr));
  return function;
}

void* fetch_the_old_way(void* resolver, const char* name, int version, cuuint64_t flags) {
  void* function = nullptr;
  CHECK(reinterpret_cast<PFN_cuGetProcAddress_v11030>(resolver)(name, &function, version, flags));
  return function;
}

void through_the_runtime(int* launches) {
  void* arguments[] = {&launches};
  const auto* kernel = reinterpret_cast<const void*>(count_launch);
  const cudaLaunchConfig_t config{dim3(1), dim3(1)};
  count_launch<<<1, 1>>>(launches);
  CHECK(cudaLaunchKernel(kernel, dim3(1), dim3(1), arguments, 0, nullptr));
  CHECK(cudaLaunchKernelEx(&config, count_launch, launches));
  CHECK(cudaLaunchCooperativeKernel(kernel, dim3(1), dim3(1), arguments, 0, nullptr));
}

void through_the_driver(int* launches) {
  cudaFunction_t kernel = nullptr;
  CHECK(cudaGetFuncBySymbol(&kernel, reinterpret_cast<const void*>(count_launch)));
  void* arguments[] = {&launches};
  const auto launch = [&](void* entry) {
    CHECK(reinterpret_cast<PFN_cuLaunchKernel_v4000>(entry)(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  };
  const auto launch_ex = [&](void* entry) {
    const CUlaunchConfig config{1, 1, 1, 1, 1, 1};
    CHECK(reinterpret_cast<PFN_cuLaunchKernelEx_v11060>(entry)(&config, kernel, arguments, nullptr));
  };

  for (const char* name : {"cuLaunchKernel", "cuLaunchKernel_ptsz"}) launch(exported(name));
  for (const char* name : {"cuLaunchKernelEx", "cuLaunchKernelEx_ptsz"}) launch_ex(exported(name));
  launch(dlsym(RTLD_DEFAULT, "cuLaunchKernel"));  // what linking with the driver binds to
  void* resolver = exported("cuGetProcAddress_v2");
  for (const cuuint64_t flags : {CU_GET_PROC_ADDRESS_DEFAULT, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM}) {
    for (void* current : {resolver, fetch(resolver, "cuGetProcAddress", kResolverVersion)}) {
      launch(fetch(current, "cuLaunchKernel", kLaunchVersion, flags));
      launch_ex(fetch(current, "cuLaunchKernelEx", CUDA_VERSION, flags));
    }
    for (void* old : {exported("cuGetProcAddress"), fetch(resolver, "cuGetProcAddress", kOldResolverVersion)}) {
      launch_ex(fetch_the_old_way(old, "cuLaunchKernelEx", kLaunchExVersion, flags));
    }
  }
}

}  // namespace

int main() {
  int* launches = allocate<int>(1);
  CHECK(cudaMemset(launches, 0, sizeof(int)));
  CHECK(cudaDeviceSynchronize());
  through_the_runtime(launches);
  through_the_driver(launches);
  CHECK(cudaDeviceSynchronize());
  int ran = 0;
  CHECK(cudaMemcpy(&ran, launches, sizeof ran, cudaMemcpyDeviceToHost));
  std::printf("%d\n", ran);
}
