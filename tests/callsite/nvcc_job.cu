// Launches through nvcc's real host stubs. The linker sends the runtime's calls here, so no driver is needed.
#include <signal.h>
#include <unistd.h>

#include <cstdint>

extern "C" void __cudaProbeLaunch(const char* name, uint64_t sample_key);

static const char* g_kernel;

extern "C" int __cudaProbeAccept() { return 0; }
extern "C" int __cudaProbeForward() {
  __cudaProbeLaunch(g_kernel, 1);
  return 0;
}

__global__ void fill(float* values) { values[0] = 1; }

namespace ops {
template <class T>
__global__ void scale(T* values) {
  values[0] *= 2;
}
}  // namespace ops

__attribute__((noinline)) void train() {
  g_kernel = "_Z4fillPf";
  fill<<<1, 1>>>(nullptr);  // [first]
  fill<<<2, 1>>>(nullptr);  // [second]
  g_kernel = "_ZN3ops5scaleIdEEvPT_";
  ops::scale<double><<<1, 1>>>(nullptr);  // [template]
  g_kernel = nullptr;
}

int main() {
  train();
  kill(getpid(), SIGKILL);
}
