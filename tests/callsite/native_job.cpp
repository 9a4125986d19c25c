// native_job CASE: launches through the probe. A launch's name is the line that makes it.
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>

extern "C" void __cudaProbeLaunch(const char* name, uint64_t sample_key);
extern "C" void probe_threads();

#define QUOTE(line) #line
#define TEXT(line) QUOTE(line)
#define LAUNCH() (__cudaProbeLaunch(TEXT(__LINE__), 1), keep(nullptr))

namespace job {

[[gnu::noinline]] void keep(void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

[[gnu::always_inline]] inline void inlined() { LAUNCH(); }

[[gnu::noinline]] void step(bool last) {
  LAUNCH();
  LAUNCH();
  inlined();
  if (last) LAUNCH();
}

[[gnu::noinline]] void varying(int round) {
  keep(alloca(16 + round % 13 * 208));
  LAUNCH();
  LAUNCH();
}

template <size_t Bytes>
[[gnu::noinline]] void with_frame_of() {
  char room[Bytes];
  keep(room);
  LAUNCH();
  LAUNCH();
}

[[gnu::noinline]] void* blocked(void*) {
  for (;;) pause();  // [blocked]
}

}  // namespace job

int main(int, char** arguments) {
  const auto is = [&](const char* name) { return std::strcmp(arguments[1], name) == 0; };
  constexpr int kRounds = 300;
  void (*volatile callees[])() = {job::with_frame_of<16>, job::with_frame_of<256>};
  errno = EDOM;
  for (int round = 1; round <= kRounds; ++round) {
    if (is("lines")) job::step(round == kRounds);
    if (is("varying")) job::varying(round);
    if (is("indirect")) callees[round % 2]();
  }
  if (errno != EDOM || dlerror() != nullptr) return 1;
  if (is("threads")) {
    pthread_t thread{};
    pthread_create(&thread, nullptr, job::blocked, nullptr);
    for (int round = 0; round < 20; ++round, usleep(20'000)) probe_threads();
  }
  if (is("embedded")) {
    job::step(false);
    void* python = dlopen(arguments[2], RTLD_NOW | RTLD_LOCAL);
    reinterpret_cast<void (*)()>(dlsym(python, "Py_Initialize"))();
    // A call from Python needs no extension module this way, and those would want the interpreter in the global scope.
    static struct {
      const char* name = "launch";
      void* (*call)(void*, void*) = [](void*, void*) -> void* {
        __cudaProbeLaunch("embedded", 1);
        kill(getpid(), SIGKILL);
        return nullptr;
      };
      int takes_no_arguments = 4;
      const char* documentation = nullptr;
    } method;
    void* function =
        reinterpret_cast<void* (*)(void*, void*, void*)>(dlsym(python, "PyCFunction_NewEx"))(&method, nullptr, nullptr);
    reinterpret_cast<int (*)(const char*, void*)>(dlsym(python, "PySys_SetObject"))("launch", function);
    reinterpret_cast<int (*)(const char*, void*)>(dlsym(python, "PyRun_SimpleStringFlags"))("import sys\nsys.launch()",
                                                                                            nullptr);
  }
  kill(getpid(), SIGKILL);
}
