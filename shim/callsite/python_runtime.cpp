#include "callsite/python_runtime.h"

#include <dlfcn.h>

#include <cstdio>
#include <optional>
#include <string_view>

#include "callsite/libraries.h"
#include "options/options.h"
#include "safe/atomics.h"
#include "safe/forks.h"
#include "safe/writer.h"

namespace ncclguard::callsite::python {
namespace {

using Destructor = void (*)(void*);
NCCLGUARD_INHERITED Destructor g_free_code = nullptr;

void count_and_free(void* code) {
  codes_freed_at(reinterpret_cast<uintptr_t>(code)).fetch_add(1, std::memory_order_release);
  safe::load(g_free_code)(code);
}

Destructor& code_destructor(const Runtime& runtime) {
  return *reinterpret_cast<Destructor*>(runtime.code_type + runtime.layout.object.type_dealloc);
}

// Free-threaded and reference-tracing builds have a longer object header, which moves these fields. The name is
// followed only once the size has shown that it is a pointer.
bool has_layout(uintptr_t code_type, const Layout& layout) {
  return peek<size_t>(code_type + layout.object.type_basic_size) == layout.code.size &&
         std::string_view(peek<const char*>(code_type + layout.object.type_name)) == "code";
}

std::optional<size_t> find_layout(const char* version, uintptr_t code_type) {
  int minor = 0;
  char stage = 0;
  if (std::sscanf(version, "3.%d.%*d%c", &minor, &stage) != 2 || stage == 'a' || stage == 'b') return std::nullopt;
  for (size_t index = 0; index < kLayouts.size(); ++index) {
    if (kLayouts[index].minor == minor && has_layout(code_type, kLayouts[index])) return index;
  }
  return std::nullopt;
}

Runtime g_bound_runtime;

bool bind_runtime(Runtime& runtime, void* library, const char* version) {
  runtime.code_type = reinterpret_cast<uintptr_t>(find_symbol(library, "PyCode_Type"));
  const std::optional<size_t> index = runtime.code_type == 0 ? std::nullopt : find_layout(version, runtime.code_type);
  if (!index) return false;
  runtime.layout_index = *index;
  runtime.layout = kLayouts[*index];
  return bind(runtime.is_initialized, library, "Py_IsInitialized") &&
         bind(runtime.own_thread, library, "PyGILState_GetThisThreadState") &&
         bind(runtime.main_interpreter, library, "PyInterpreterState_Main") &&
         bind(runtime.first_thread, library, "PyInterpreterState_ThreadHead");
}

// Returns whether there is an interpreter, readable or not.
bool look_for_runtime() {
  void* library = RTLD_DEFAULT;
  const char* (*version)() = nullptr;
  if (!bind(version, library, "Py_GetVersion")) {
    library = open_loaded("libpython3.");
    if (library == nullptr || !bind(version, library, "Py_GetVersion")) return false;
  }
  Runtime& runtime = g_bound_runtime;
  if (!bind_runtime(runtime, library, version())) {
    const std::string_view text = version();
    safe::Buffer<256> message;
    message << "cannot read the frames of this build of Python " << text.substr(0, text.find(' '))
            << " (3.9 to 3.15 are known); call sites will be native stacks";
    options::warn(message.view());
    return true;
  }
  if (runtime.layout.code.version == kAbsent && !sees_freed_code(runtime)) {
    safe::store(g_free_code, safe::load(code_destructor(runtime)));
    safe::store(code_destructor(runtime), count_and_free);
  }
  g_runtime.store(&runtime, std::memory_order_release);
  return true;
}

}  // namespace

const Runtime* find_runtime() {
  static std::atomic<bool> settled{false};
  static std::atomic<uint64_t> looked_at{0};
  static std::atomic_flag looking;
  if (settled.load(std::memory_order_acquire)) return g_runtime.load(std::memory_order_acquire);
  const uint64_t loaded = libraries_loaded();
  // A thread that comes second goes without, since a launch never waits.
  if (loaded != looked_at.load(std::memory_order_relaxed) && !looking.test_and_set()) {
    if (!settled.load() && look_for_runtime()) settled.store(true, std::memory_order_release);
    looked_at.store(loaded, std::memory_order_relaxed);
    looking.clear();
  }
  return g_runtime.load(std::memory_order_acquire);
}

[[gnu::hot]] bool sees_freed_code(const Runtime& runtime) {
  return safe::load(code_destructor(runtime)) == count_and_free;
}

}  // namespace ncclguard::callsite::python
