// Calls of CUDA and NCCL by name, each held against what failing_preload.c sees of it behind the shim.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <exception>
#include <functional>
#include <new>
#include <string_view>

#include "common.cuh"

template <class Function>
Function* function_named(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) fail(name, "not found; this program needs failing_preload.c");
  return reinterpret_cast<Function*>(function);
}

inline void* const kNull = nullptr;

inline std::string g_transcript;  // results and data: the same with and without the shim
inline int g_staged = 0;          // calls whose buffers the shim replaced
inline bool g_unwinds = false;    // each call first throws, and is then cancelled, before it is made in earnest
inline bool g_in_group = false;

// What reached the real function.
struct Arrival {
  std::string_view name;
  int times = 0;
  int error = 0;
  long arguments[12] = {};
};
inline Arrival g_arrival;

inline std::string_view g_victim;
inline void (*g_unwind)() = nullptr;

inline void observe(const char* name, const long* arguments) {
  if (name == g_arrival.name && g_arrival.times++ == 0) {
    g_arrival.error = errno;
    std::copy_n(arguments, std::size(g_arrival.arguments), g_arrival.arguments);
  }
  if (name != g_victim) return;
  // NCCL closes a group before it does anything that can throw or block.
  if (g_victim == "ncclGroupEnd") function_named<int(void*)>("ncclGroupSimulateEnd")(nullptr);
  g_unwind();
}

inline void observe_this_thread() { function_named<void(decltype(&observe))>("observe_calls")(observe); }

// The exception is the very one that the shim catches where it is its own.
inline void throw_in(const char* name, const std::function<void()>& action) {
  static int throws;
  throws = 0;
  g_victim = name;
  g_unwind = [] { ++throws, throw std::bad_alloc(); };
  try {
    action();
    fail(name, "its exception was lost");
  } catch (const std::bad_alloc&) {
    g_victim = {};
  }
  if (throws != 1 || std::uncaught_exceptions() != 0) fail(name, "its exception did not pass through once");
}

inline void cancel_in(const char* name, const std::function<void()>& action) {
  void* context = nullptr;
  function_named<int(void**)>("cuCtxGetCurrent")(&context);
  std::function<void()> body = [&] {
    function_named<int(void*)>("cuCtxSetCurrent")(context);
    observe_this_thread();
    action();
  };
  g_victim = name;
  g_unwind = [] { pthread_cancel(pthread_self()), pthread_testcancel(); };
  pthread_t thread{};
  void* outcome = nullptr;
  const auto run = [](void* work) -> void* { return (*static_cast<decltype(body)*>(work))(), nullptr; };
  pthread_create(&thread, nullptr, run, &body);
  pthread_join(thread, &outcome);
  g_victim = {};
  if (outcome != PTHREAD_CANCELED) fail(name, "its thread was not cancelled");
}

// A red zone adds to a size, an executable graph is made from a clone with marks, and strict mode replaces a
// collective's buffers. The data then shows whether that was right.
inline void compare_argument(std::string_view name, size_t index, const void* given, size_t bytes) {
  if (std::memcmp(given, &g_arrival.arguments[index], bytes) == 0 || (name == "cuMemAlloc_v2" && index == 1)) return;
  if (name.starts_with("cuGraph") && index < (name == "cuGraphInstantiateWithFlags" ? 3 : 2)) return;
  const char* canary = std::getenv("NCCLGUARD_CANARY");
  const bool staged = name.starts_with("nccl") && index < 2 && canary != nullptr && std::strcmp(canary, "strict") == 0;
  if (!staged) fail(name.data(), "it arrived with other arguments");
  ++g_staged;
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  auto* function = function_named<int(Arguments...)>(name);
  if (g_unwinds && !std::string_view(name).starts_with("ncclGroup")) {
    throw_in(name, [&] { function(arguments...); });
    if (!g_in_group) cancel_in(name, [&] { function(arguments...); });
  }
  g_arrival = {name};
  errno = EDOM;
  const int result = function(arguments...);
  if (errno != EXDEV || g_arrival.error != EDOM) fail(name, "errno was changed");
  // The shim makes a lookup of its own after the job's.
  if (g_arrival.times != 1 && std::strcmp(name, "cuGetProcAddress_v2") != 0) fail(name, "it did not arrive once");
  // NOLINTBEGIN(bugprone-sizeof-expression): a pointer is compared as the value that it is
  if constexpr (((sizeof arguments <= sizeof(long)) && ...)) {
    [[maybe_unused]] size_t index = 0;
    (compare_argument(name, index++, &arguments, sizeof arguments), ...);
  }
  // NOLINTEND(bugprone-sizeof-expression)
  g_transcript += name + (" = " + std::to_string(result)) + "\n";
}

// For a call that the shim does not hook.
template <class... Arguments>
void must(const char* name, Arguments... arguments) {
  if (function_named<int(Arguments...)>(name)(arguments...) != 0) fail(name, "it returned an error");
}

inline void group(const std::function<void()>& members) {
  const auto whole = [&] {
    g_in_group = true;
    call("ncclGroupStart");
    members();
    g_in_group = false;
    call("ncclGroupEnd");
  };
  if (g_unwinds) {
    g_unwinds = false;
    throw_in("ncclGroupEnd", whole);
    cancel_in("ncclGroupEnd", whole);
    g_unwinds = true;
  }
  whole();
}
