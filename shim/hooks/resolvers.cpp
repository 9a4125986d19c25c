#include "hooks/resolvers.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "health/python_hooks.h"
#include "hooks/unwatched.h"
#include "hooks/wrapper.h"
#include "loader/lookup.h"
#include "options/options.h"

namespace ncclguard::hooks {
namespace {

constexpr int kFirstPerThreadVersion = 7000;

const Hook* hook_for_symbol(const char* symbol) {
  const auto hooks = symbol[0] == 'c' ? cuda_hooks() : nccl_hooks();
  const auto found =
      std::find_if(hooks.begin(), hooks.end(), [&](const Hook& hook) { return std::strcmp(hook.symbol, symbol) == 0; });
  return found != hooks.end() ? &*found : nullptr;
}

const Hook* hook_for_name(const char* name, int version, cuuint64_t flags) {
  const auto unwanted =
      (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0 ? DefaultStream::kLegacy : DefaultStream::kPerThread;
  const Hook* newest = nullptr;
  for (const Hook& hook : cuda_hooks()) {
    if (hook.since > version || hook.default_stream == unwanted || std::strcmp(hook.name, name) != 0) continue;
    if (newest == nullptr || hook.since > newest->since) newest = &hook;
  }
  return newest;
}

// A hook has room for a few copies of its library.
void* wrap(const Hook& hook, void* real) {
  void* wrapper = hook.wrap(real);
  if (wrapper == real) note_unwatched(hook.name);
  return wrapper;
}

void* look_up_and_note(void* library, const char* symbol) {
  const safe::HiddenFromSanitizers hidden;
  void* found = loader::next_dlsym()(library, symbol);
  if (found != nullptr && !options::disabled()) note_if_real(symbol);
  return found;
}

// Reached by a jump, so the return address is the job's. Where the job's lookup fails, no other call into the loader
// follows, and dlerror says what that lookup left.
void* look_up_and_wrap(void* library, const char* symbol) {
  const safe::HiddenFromSanitizers hidden;
  const Hook& hook = *hook_for_symbol(symbol);
  void* found = loader::next_dlsym()(library, symbol);
  if (!loader::in_shim(found)) {
    return found == nullptr || library == RTLD_DEFAULT || options::disabled() ? found : wrap(hook, found);
  }
  // A program that probes for a function must not find the hook alone. The second lookup fails, and sets dlerror.
  const bool exists = loader::find_real(symbol, hook.family, __builtin_return_address(0)).function != nullptr;
  void* volatile answer = exists ? found : loader::next_dlsym()(RTLD_NEXT, symbol);  // no tail call: the scope is ours
  return answer;
}

[[gnu::noinline]] void before_python_import(const char* symbol) {
  if (std::strncmp(symbol, "PyInit_", std::strlen("PyInit_")) == 0) health::python_imports(symbol, start);
}

}  // namespace

int resolve(Call& call, const char* name, void**& function, int& version, cuuint64_t flags, const void* /*status*/) {
  const int result = call();
  if (result != CUDA_SUCCESS || *function == nullptr || loader::in_shim(*function)) return result;
  if (options::disabled()) return result;
  const Hook* hook = hook_for_name(name, version, flags);
  if (hook == nullptr) {
    if (is_unknown_work(name)) note_unwatched(name);
    return result;
  }

  // A later CUDA may have given the name a new signature. The hook fits only if its own version gets the same function.
  void* known = nullptr;
  void** answer = std::exchange(function, &known);
  version = std::max(hook->since, kFirstPerThreadVersion);
  if (call() == CUDA_SUCCESS && known == *answer) {
    *answer = wrap(*hook, known);
  } else {
    note_unwatched(name);
  }
  return result;
}

// Says where dlsym goes on. glibc takes a lookup's scope from the return address, so whatever is not wrapped has to
// reach the real function by a jump. Sanitizer runtimes get here before instrumented code can run.
extern "C" [[gnu::used]] __attribute__((no_sanitize("address", "thread", "undefined"))) loader::Dlsym
ncclguard_route_dlsym(void* library, const char* symbol) {
  if (symbol != nullptr && symbol[0] == 'P' && symbol[1] == 'y') before_python_import(symbol);
  const bool candidate = library != RTLD_NEXT && symbol != nullptr &&
                         ((symbol[0] == 'c' && symbol[1] == 'u') || (symbol[0] == 'n' && symbol[1] == 'c'));
  if (candidate && hook_for_symbol(symbol) != nullptr) return look_up_and_wrap;
  return candidate && library != RTLD_DEFAULT && is_unknown_work(symbol) ? look_up_and_note : loader::next_dlsym();
}

}  // namespace ncclguard::hooks

asm(".pushsection .text\n"
    ".balign 16\n"
    ".globl dlsym\n"
    ".type dlsym, %function\n"
    "dlsym:\n"
    ".cfi_startproc\n"
#if defined(__x86_64__)
    "  endbr64\n"
    "  sub $24, %rsp\n"
    "  .cfi_adjust_cfa_offset 24\n"
    "  mov %rdi, (%rsp)\n"
    "  mov %rsi, 8(%rsp)\n"
    "  call ncclguard_route_dlsym\n"
    "  mov (%rsp), %rdi\n"
    "  mov 8(%rsp), %rsi\n"
    "  add $24, %rsp\n"
    "  .cfi_adjust_cfa_offset -24\n"
    "  jmp *%rax\n"
#elif defined(__aarch64__)
    "  hint 34\n"
    "  stp x29, x30, [sp, -32]!\n"
    "  .cfi_adjust_cfa_offset 32\n"
    "  .cfi_offset x30, -24\n"
    "  stp x0, x1, [sp, 16]\n"
    "  bl ncclguard_route_dlsym\n"
    "  mov x16, x0\n"
    "  ldp x0, x1, [sp, 16]\n"
    "  ldp x29, x30, [sp], 32\n"
    "  .cfi_adjust_cfa_offset -32\n"
    "  .cfi_restore x30\n"
    "  br x16\n"
#endif
    ".cfi_endproc\n"
    ".size dlsym, . - dlsym\n"
    ".popsection");
