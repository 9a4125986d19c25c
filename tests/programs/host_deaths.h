// Ways for a process to die on the host.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <stdexcept>
#include <thread>

namespace deaths {

inline volatile int* volatile g_nowhere = reinterpret_cast<int*>(8);
inline volatile int g_zero = 0;

[[noreturn]] inline void sleep_forever() {
  for (;;) pause();
}

// As a wait for a file server, which only SIGKILL ends.
inline void sleep_beyond_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  sleep_forever();
}

inline void wild_write() { *g_nowhere = 1; }  // [segv]
inline void wild_call() { reinterpret_cast<void (*)()>(const_cast<int*>(g_nowhere))(); }
inline void failed_assert() { assert(g_zero == 1 && "the batch is empty"); }  // [assert]

inline void truncated_mapping() {
  *static_cast<volatile char*>(mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0)) = 1;
}

inline int overflow_stack(int depth = 0) {
  volatile char frame[1024];
  frame[0] = static_cast<char>(depth);
  return g_zero == 0 ? overflow_stack(depth + 1) + frame[0] : 0;
}

// With a second thread the C library locks the heap, and it finds this damage while it holds that lock.
inline void corrupt_heap() {
  constexpr size_t kBeyondCaches = 8192;
  std::thread([] {}).join();
  void* volatile block = malloc(kBeyondCaches);
  void* volatile neighbour = malloc(kBeyondCaches);
  free(block);
  free(block);  // NOLINT(clang-analyzer-unix.Malloc)
  free(neighbour);
}

// malloc_stats prints while it holds the heap's lock, so a stream that aborts leaves the lock held.
extern "C" void malloc_stats();
inline void abort_in_malloc() {
  std::thread([] {}).join();
  stderr = fopencookie(nullptr, "w", {.write = [](void*, const char*, size_t) -> ssize_t { abort(); }});
  setvbuf(stderr, nullptr, _IONBF, 0);
  malloc_stats();
}

inline void hold_loader_lock() {
  static std::promise<void> held;
  std::thread([] {
    dl_iterate_phdr(
        [](dl_phdr_info*, size_t, void*) -> int {
          held.set_value();
          sleep_forever();
        },
        nullptr);
  }).detach();
  held.get_future().wait();
}

// The shim calls what() to describe a death, so this is a way into its own crash path.
struct Treacherous : std::exception {
  explicit Treacherous(void (*act)()) : act_(act) {}
  const char* what() const noexcept override {
    act_();
    return "";
  }
  void (*act_)();
};

inline void throw_treacherous(void (*act)()) {
  std::set_terminate([] { abort(); });
  throw Treacherous(act);
}

// The exception's std::exception does not lie at its start.
struct Context {
  virtual ~Context() = default;
  long step = 0;
};
struct LoaderError : Context, std::runtime_error {
  LoaderError() : std::runtime_error("shard 7 is missing") {}
};

}  // namespace deaths
