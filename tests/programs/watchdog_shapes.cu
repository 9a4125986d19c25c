// After a device fault, or without one, threads abort in ways that are or only resemble PyTorch's watchdog.
// Usage: watchdog_shapes fault|healthy SHAPE... STATUS|linger|_exit|stuck_exit
#include <cuda_runtime.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace c10 {
struct DistBackendError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
}  // namespace c10

namespace {

constexpr const char* kPreamble = "[PG ID 0] Process group watchdog thread terminated with exception: ";
constexpr const char* kCudaError = "CUDA error: an illegal memory access was encountered";

std::atomic<int> g_destructors{0};
pthread_key_t g_key;

struct Counted {
  ~Counted() { ++g_destructors; }
};

__global__ void write_far_away(int* address) { address[size_t{1} << 40] = 1; }

template <class Error = c10::DistBackendError>
void rethrow(const std::string& text) {
  thread_local const Counted counted;
  pthread_setspecific(g_key, &counted);
  try {
    throw std::runtime_error(text);
  } catch (const std::exception& error) {
    std::rethrow_exception(std::make_exception_ptr(Error(error.what())));
  }
}

void on_threads(const char* name, int count, void (*body)(int)) {
  std::vector<std::thread> threads(count);
  for (int index = 0; index < count; ++index) {
    threads[index] = std::thread([=] {
      pthread_setname_np(pthread_self(), name);
      body(index);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void watchdog(int group) { rethrow(kPreamble + std::string(kCudaError) + " in group " + std::to_string(group)); }
void plain_abort(int) { abort(); }

void abort_while_handling(int) {
  try {
    throw c10::DistBackendError(kPreamble + std::string(kCudaError));
  } catch (const std::exception&) {
    abort();
  }
}

void segfault(int) { raise(SIGSEGV); }

template <void (*crash)(int)>
void crash_beside() {
  std::thread(crash, 0).detach();
  sleep(2);
  printf("the exit handler finished\n");
}

void take_shape(const std::string& shape) {
  const auto as_watchdog = [](void (*body)(int), int count = 1) { on_threads("pt_nccl_watchdg", count, body); };
  if (shape == "watchdog") as_watchdog(watchdog);
  if (shape == "three_watchdogs") as_watchdog(watchdog, 3);
  if (shape == "unnamed_watchdog") on_threads("python3", 1, watchdog);
  if (shape == "monitor") on_threads("pt_nccl_heartbt", 1, plain_abort);
  if (shape == "driver") on_threads("cuda-EvtHandlr", 1, plain_abort);
  if (shape == "main_thread") watchdog(0);
  if (shape == "plain_abort") as_watchdog(plain_abort);
  if (shape == "abort_while_handling") as_watchdog(abort_while_handling);
  if (shape == "timeout") as_watchdog([](int) { rethrow(kPreamble + std::string("Watchdog caught a timeout")); });
  if (shape == "other_text") as_watchdog([](int) { rethrow(kCudaError); });
  if (shape == "other_type") as_watchdog([](int) { rethrow<std::logic_error>(kPreamble + std::string(kCudaError)); });
  if (shape == "abort_in_exit") atexit(crash_beside<plain_abort>);
  if (shape == "segfault_in_exit") atexit(crash_beside<segfault>);
  if (shape == "joined_in_exit") atexit([] { on_threads("worker", 1, plain_abort); });
  if (shape == "exit_aborts") atexit(abort);
  if (shape == "thread_exits") as_watchdog([](int) { exit(42); });
}

void sleep_forever() {
  for (;;) pause();
}

}  // namespace

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): one shape throws here
  setvbuf(stdout, nullptr, _IOLBF, 0);
  pthread_key_create(&g_key, [](void*) { ++g_destructors; });
  int* memory = nullptr;
  cudaMalloc(&memory, sizeof(int));
  if (std::string(arguments[1]) == "fault") write_far_away<<<1, 1>>>(memory);
  printf("synchronised with %d\n", cudaDeviceSynchronize());

  for (int index = 2; index < count - 1; ++index) take_shape(arguments[index]);
  on_threads("next", 1, [](int) { printf("a new thread is %s\n", pthread_getspecific(g_key) ? "dirty" : "clean"); });
  printf("joined after %d destructors\n", g_destructors.load());

  const std::string ending = arguments[count - 1];
  if (ending == "linger") sleep_forever();
  if (ending == "_exit") _exit(0);
  if (ending == "stuck_exit") {
    atexit(sleep_forever);
    return 42;
  }
  return std::stoi(ending);
}
