#include "callsite/unwinder.h"

#include <dlfcn.h>
#include <libunwind.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <span>
#include <string_view>

#include "callsite/libraries.h"
#include "loader/no_cancellation.h"
#include "options/options.h"
#include "safe/files.h"
#include "safe/sanitizers.h"
#include "safe/system.h"
#include "safe/valgrind.h"
#include "safe/writer.h"

// libunwind's functions are macros for names that hold the architecture.
#define NCCLGUARD_QUOTE(name) #name
#define NCCLGUARD_SYMBOL(name) NCCLGUARD_QUOTE(name)

namespace ncclguard::callsite::native {
namespace {

struct Library {
  decltype(unw_backtrace)* backtrace;
  decltype(unw_init_local)* init_local;
  decltype(unw_init_remote)* init_remote;
  decltype(unw_step)* step;
  decltype(unw_get_reg)* get_reg;
  decltype(unw_get_proc_info)* get_proc_info;
  decltype(unw_get_save_loc)* get_save_loc;
  int (*get_context)(unw_context_t*);  // on AArch64 there is only a macro, which needs no library
  unw_addr_space_t blocked_threads;
} g_unwind;

// All that is known of a blocked thread's registers. libunwind's own accessors take their argument for a cursor, so
// this cannot travel there.
struct Registers {
  uintptr_t stack_pointer;
  uintptr_t instruction;
  uintptr_t frame_pointer = 0;  // a guess, or 0
  bool frame_pointer_was_read = false;
};
thread_local Registers t_blocked;

#if defined(__aarch64__)
constexpr unw_regnum_t kProgramCounter = UNW_AARCH64_PC;  // UNW_REG_IP is the link register
constexpr unw_regnum_t kFramePointer = UNW_AARCH64_X29;
#else
constexpr unw_regnum_t kProgramCounter = UNW_REG_IP;
constexpr unw_regnum_t kFramePointer = UNW_X86_64_RBP;
#endif

int read_word(unw_addr_space_t, unw_word_t address, unw_word_t* value, int write, void*) {
  return write == 0 && safe::read_memory(value, reinterpret_cast<void*>(address), sizeof(*value)) ? 0 : -UNW_EINVAL;
}

int read_register(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int write, void*) {
  if (write != 0) return -UNW_EREADONLYREG;
  *value = number == kProgramCounter ? t_blocked.instruction : number == UNW_REG_SP ? t_blocked.stack_pointer : 0;
  if (number == kFramePointer) {
    *value = t_blocked.frame_pointer;
    t_blocked.frame_pointer_was_read = true;
  }
  return 0;
}

// This process's unwind tables, with checked reads.
unw_addr_space_t make_checked_space(void* library) {
  decltype(unw_get_accessors)* get_accessors = nullptr;
  decltype(unw_create_addr_space)* create = nullptr;
  auto* local = static_cast<unw_addr_space_t*>(find_symbol(library, NCCLGUARD_SYMBOL(unw_local_addr_space)));
  if (local == nullptr || !bind(get_accessors, library, NCCLGUARD_SYMBOL(unw_get_accessors)) ||
      !bind(create, library, NCCLGUARD_SYMBOL(unw_create_addr_space))) {
    return nullptr;
  }
  unw_accessors_t accessors = *get_accessors(*local);
  accessors.access_mem = read_word;
  accessors.access_reg = read_register;
  return create(&accessors, 0);
}

struct Unwound {
  bool is_whole = false;        // every frame lay in known code, up to the outermost or to the limit
  uintptr_t stack_pointer = 0;  // of the last frame
};

Unwound unwind_blocked(Addresses& addresses) {
  unw_cursor_t cursor;
  addresses.count = 0;
  if (g_unwind.blocked_threads == nullptr || g_unwind.init_remote(&cursor, g_unwind.blocked_threads, nullptr) != 0)
    return {};
  Unwound end;
  unw_word_t address = 0;
  unw_proc_info_t function{};
  bool is_known = true;
  int step = 1;
  while (step > 0 && addresses.count < kMaxNativeDepth && g_unwind.get_reg(&cursor, UNW_REG_IP, &address) == 0 &&
         address != 0) {
    addresses.innermost_first[addresses.count++] = address;
    g_unwind.get_reg(&cursor, UNW_REG_SP, &end.stack_pointer);
    // Where it has no table, libunwind makes up a function of one byte.
    is_known = is_known && g_unwind.get_proc_info(&cursor, &function) == 0 && function.end_ip > function.start_ip + 1;
    step = g_unwind.step(&cursor);
  }
  addresses.cut = addresses.count == kMaxNativeDepth;
  end.is_whole = is_known && step >= 0 && addresses.count > 2;
  return end;
}

using Path = safe::Buffer<PATH_MAX>;

void* open_library(Path& folder, std::string_view name) {
  const size_t length = folder.size();
  void* library = length == 0 ? nullptr : dlopen((folder << name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) dlerror();
  folder.cut_to(length);
  return library;
}

// On AArch64 unw_backtrace gives each address less one, and invents frames beyond a function that signs its return
// address. It also frees a thread's cache so late that ThreadSanitizer has left the thread, and crashes.
bool can_use_fast_trace() {
#if defined(__aarch64__)
  return false;
#else
  return !safe::job_has_thread_sanitizer();
#endif
}

// Returns how many of the calling thread's return addresses it stored.
size_t trace(Addresses& addresses) {
  auto& all = addresses.innermost_first;
  if (can_use_fast_trace())
    return std::max(g_unwind.backtrace(reinterpret_cast<void**>(all.data()), static_cast<int>(all.size())), 0);
  find_return_slots(addresses);
  for (uintptr_t& word : std::span(all).first(addresses.count)) word = *reinterpret_cast<const uintptr_t*>(word);
  return addresses.count;
}

bool open_unwinder() {
  const loader::NoCancellation no_cancellation;
  const safe::HeldStandardStreams streams;  // libunwind opens a pipe when it is first used
  const safe::HiddenFromValgrind hidden;
  Path folder;
  write_shipped_folder(folder);
  // The second library needs the first, and finds it by its name among those loaded.
  void* local = open_library(folder, "libunwind.so.8");
  void* generic = local == nullptr ? nullptr : open_library(folder, "libunwind-" NCCLGUARD_SYMBOL(UNW_TARGET) ".so.8");
  if (generic != nullptr && bind(g_unwind.backtrace, local, "unw_backtrace") &&
      bind(g_unwind.init_local, generic, NCCLGUARD_SYMBOL(unw_init_local)) &&
      bind(g_unwind.init_remote, generic, NCCLGUARD_SYMBOL(unw_init_remote)) &&
      bind(g_unwind.step, generic, NCCLGUARD_SYMBOL(unw_step)) &&
      bind(g_unwind.get_reg, generic, NCCLGUARD_SYMBOL(unw_get_reg)) &&
      bind(g_unwind.get_proc_info, generic, NCCLGUARD_SYMBOL(unw_get_proc_info)) &&
      bind(g_unwind.get_save_loc, generic, NCCLGUARD_SYMBOL(unw_get_save_loc))) {
    bind(g_unwind.get_context, local, NCCLGUARD_SYMBOL(UNW_ARCH_OBJ(getcontext)));
    g_unwind.blocked_threads = make_checked_space(generic);
    Addresses unused;
    trace(unused);
    return true;
  }
  safe::Buffer<1024> message;
  message << "cannot load libunwind from " << folder.view() << "; call sites outside Python will not be recorded";
  options::warn(message.view());
  return false;
}

}  // namespace

bool unwinder_ready() {
  enum class State { kUntried, kUnusable, kReady };
  static std::atomic<State> state{State::kUntried};
  State seen = state.load(std::memory_order_acquire);
  if (seen == State::kUntried && state.compare_exchange_strong(seen, State::kUnusable) && open_unwinder()) {
    state.store(State::kReady, std::memory_order_release);
    return true;
  }
  return seen == State::kReady;
}

void backtrace_from(const uintptr_t* slot, Addresses& addresses) {
  auto& all = addresses.innermost_first;
  auto* const end = all.begin() + trace(addresses);
  addresses.cut = end == all.end();
  addresses.count = std::copy(std::find(all.begin(), end, *slot), end, all.begin()) - all.begin();
}

void find_return_slots(Addresses& slots) {
  unw_context_t context;
  unw_cursor_t cursor;
  slots.count = 0;
#if defined(__aarch64__)
  if (unw_getcontext(&context) != 0) return;
#else
  if (g_unwind.get_context == nullptr || g_unwind.get_context(&context) != 0) return;
#endif
  if (g_unwind.init_local(&cursor, &context) != 0) return;
  unw_save_loc_t where;
  while (slots.count < kMaxNativeDepth && g_unwind.step(&cursor) > 0 &&
         g_unwind.get_save_loc(&cursor, UNW_REG_IP, &where) == 0 && where.type == UNW_SLT_MEMORY) {
    slots.innermost_first[slots.count++] = where.u.addr;
  }
}

// The kernel does not tell the frame pointer, and code that keeps one cannot be unwound without it. Ubuntu 24.04's
// libraries all do. It points at a saved frame pointer a little above the last frame that could be reached.
void backtrace_blocked(uintptr_t stack_pointer, uintptr_t instruction, Addresses& addresses) {
  constexpr uintptr_t kLargestFrame = 8 << 10;
  constexpr uintptr_t kAlignment = 16;
  t_blocked = {stack_pointer, instruction};
  const Unwound first = unwind_blocked(addresses);
  if (!t_blocked.frame_pointer_was_read) return;
  for (uintptr_t guess = first.stack_pointer / kAlignment * kAlignment; guess < first.stack_pointer + kLargestFrame;
       guess += kAlignment) {
    std::array<uintptr_t, 2> saved{};  // the caller's frame pointer, and the return address
    if (!safe::read_memory(saved.data(), reinterpret_cast<void*>(guess), sizeof saved)) break;
    if (saved[1] < kLargestFrame) continue;
    t_blocked = {stack_pointer, instruction, guess};
    Addresses longer;
    if (!unwind_blocked(longer).is_whole) continue;
    addresses = longer;
    return;
  }
}

}  // namespace ncclguard::callsite::native
