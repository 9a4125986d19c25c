// Turns one row of a hook table into an exported symbol, and into wrappers for the pointers that the job looks up.
#pragma once

#include <array>
#include <new>
#include <span>
#include <utility>

#include "comm/communicators.h"
#include "hooks/call.h"
#include "hooks/gate.h"
#include "loader/binding.h"
#include "loader/heap.h"
#include "runtime/arming.h"
#include "safe/sanitizers.h"

namespace ncclguard::hooks {

enum class DefaultStream { kNone, kLegacy, kPerThread };

struct Hook {
  const char* symbol;
  const char* name;  // as cuGetProcAddress knows it
  int since;         // the CUDA version that gave the name this signature
  DefaultStream default_stream;
  void* (*wrap)(void* real);
  const char* family;
};

std::span<const Hook> cuda_hooks();
std::span<const Hook> nccl_hooks();

// The heap ran out inside a handler. The job gets the real function's answer all the same.
inline int finish_without_memory(Call& call) {
  loader::warn_of_heap();
  // Handlers deal with any loss but that of a collective, a communicator or a graph.
  if (runtime::armed()) comm::stop_comparing_ranks();
  const std::optional<int> result = call.result();
  return result ? *result : call();
}

template <class Row, class Function = typename Row::Function>
class Wrapper;

template <class Row, class Result, class... Arguments>
class Wrapper<Row, Result (*)(Arguments...)> {
 public:
  static Result exported(Arguments... arguments) {
    void* real = binding_.real_for(__builtin_return_address(0));
    return real != nullptr ? enter(real, __builtin_return_address(0), arguments...)
                           : static_cast<Result>(Row::kMissing);
  }

  static void* wrap(void* real) {
    constexpr auto kWrappers = wrappers(std::make_index_sequence<loader::Binding::kTargets>());
    const size_t index = binding_.adopt(real);
    return index < kWrappers.size() ? reinterpret_cast<void*>(kWrappers[index]) : real;
  }

 private:
  using Function = Result (*)(Arguments...);

  [[gnu::noinline, gnu::flatten]] static Result enter(void* real, const void* caller, Arguments... arguments) {
    auto forward = [&] { return reinterpret_cast<Function>(real)(arguments...); };
    if constexpr (Row::kGate == Gate::kNccl) loader::t_entered = real;
    const safe::HiddenFromSanitizers hidden;
    const Passage<Row::kGate> passage;
    if (!passage) [[unlikely]]
      return forward();
    Call call(function_, real, caller, forward);
    try {
      return static_cast<Result>(Row::handle(call, arguments...));
    } catch (const std::bad_alloc&) {
      if (call.is_under_way()) throw;  // the real function's own
    }
    return static_cast<Result>(finish_without_memory(call));
  }

  template <size_t Index>
  static Result looked_up(Arguments... arguments) {
    return enter(binding_.target(Index), __builtin_return_address(0), arguments...);
  }

  template <size_t... Index>
  static constexpr std::array<Function, sizeof...(Index)> wrappers(std::index_sequence<Index...>) {
    return {&looked_up<Index>...};
  }

  static inline constinit loader::Binding binding_{Row::kSymbol, Row::kFamily};
  static inline constinit Call::Function function_{Row::kName, Row::kPerThread};
};

}  // namespace ncclguard::hooks

// The exported symbol is a jump, which needs no prototype and keeps the caller's return address.
#if defined(__x86_64__)
#define NCCLGUARD_JUMP(pointer) "endbr64\n jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
#define NCCLGUARD_JUMP(pointer) "hint 34\n adrp x16, " pointer "\n ldr x16, [x16, :lo12:" pointer "]\n br x16\n"
#endif

// `symbol` and `name` are strings, and `row` is an identifier made from the symbol.
#define NCCLGUARD_DEFINE_HOOK(row, symbol, name, family, missing, gate, per_thread, handler, ...)           \
  struct row {                                                                                              \
    using Function = __VA_ARGS__;                                                                           \
    static constexpr const char* kSymbol = symbol;                                                          \
    static constexpr const char* kName = name;                                                              \
    static constexpr const char* kFamily = family;                                                          \
    static constexpr int kMissing = missing;                                                                \
    static constexpr Gate kGate = Gate::gate;                                                               \
    static constexpr bool kPerThread = per_thread;                                                          \
    static int handle(Call& call, auto&... arguments) { return handler(call, arguments...); }               \
  };                                                                                                        \
  extern "C" [[gnu::used]] const row::Function ncclguard_##row = &Wrapper<row>::exported;                   \
  asm(".pushsection .text\n.balign 16\n.globl " symbol "\n.type " symbol ", %function\n" symbol             \
      ":\n.cfi_startproc\n" NCCLGUARD_JUMP("ncclguard_" #row) ".cfi_endproc\n.size " symbol ", . - " symbol \
                                                              "\n.popsection");
