// Stands in for libtorch_cpu.so: one lasting autograd thread, and a number for each backward pass.
#include <pthread.h>

#include <cstdint>
#include <semaphore>
#include <thread>

extern "C" void __cudaProbeLaunch(const char* name, uint64_t sample_key);

namespace {

thread_local int t_pass = -1;
std::binary_semaphore g_asked{0};
std::binary_semaphore g_done{0};
const char* g_kernel = nullptr;

void serve(const char* thread_name) {
  pthread_setname_np(pthread_self(), thread_name);
  for (t_pass = 0;; ++t_pass) {
    g_asked.acquire();
    __cudaProbeLaunch(g_kernel, 0);
    __cudaProbeLaunch(g_kernel, 0);
    g_done.release();
  }
}

}  // namespace

namespace torch::autograd {
int get_current_graph_task_id() { return t_pass; }
}  // namespace torch::autograd

extern "C" void run_backward(const char* thread_name, const char* kernel) {
  if (g_kernel == nullptr) std::thread(serve, thread_name).detach();
  g_kernel = kernel;
  g_asked.release();
  g_done.acquire();
}
