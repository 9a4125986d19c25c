#include "crash/signal_stack.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "crash/overflow.h"
#include "safe/files.h"
#include "safe/forks.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

// The program's handlers with SA_ONSTACK run here too, so it is as large as the thread's own stack. Only the pages that
// they touch take memory. Where untouched pages count against a limit, the stacks are small and take a small share.
constexpr size_t kLargestBytes = 8 << 20;
constexpr size_t kSmallBytes = 256 << 10;
constexpr size_t kShareOfLimit = 64;
constexpr size_t kGuardBytes = 64 << 10;
constexpr size_t kMostStacks = 4096;  // each takes two of the 65,530 mappings that Linux allows a process
constexpr stack_t kNone{.ss_flags = SS_DISABLE};

// At the low end of the stack itself.
struct Stack {
  size_t bytes;
  ThreadBody body;
  void* argument;
};

// A forked thread keeps its stack.
NCCLGUARD_INHERITED pthread_once_t g_once = PTHREAD_ONCE_INIT;
NCCLGUARD_INHERITED pthread_key_t g_key;
NCCLGUARD_INHERITED bool g_has_key = false;
NCCLGUARD_INHERITED bool g_overcommits = true;
NCCLGUARD_INHERITED std::atomic<size_t> g_stacks{0};
NCCLGUARD_INHERITED std::atomic<Stack*> g_spares[8]{};  // to map and unmap one takes as long as to start a thread

// The system calls, which no hook sees.
stack_t current_stack() {
  stack_t current{};
  syscall(SYS_sigaltstack, nullptr, &current);
  return current;
}

bool set_stack(const stack_t& stack) { return syscall(SYS_sigaltstack, &stack, nullptr) == 0; }

bool has_none() { return (current_stack().ss_flags & SS_DISABLE) != 0; }

void unmap(Stack* stack) {
  munmap(reinterpret_cast<char*>(stack) - kGuardBytes, kGuardBytes + stack->bytes);
  --g_stacks;
}

void free_stack(void* pointer) {
  if (current_stack().ss_sp == pointer && !set_stack(kNone)) return;
  if (t_signal_stack.ss_sp == pointer) t_signal_stack = {};
  auto* stack = static_cast<Stack*>(pointer);
  for (auto& spare : g_spares) {
    if (Stack* none = nullptr; spare.compare_exchange_strong(none, stack)) return;
  }
  unmap(stack);
}

void set_up() {
  g_has_key = pthread_key_create(&g_key, free_stack) == 0;
  char mode[2];
  g_overcommits = !safe::read_file("/proc/sys/vm/overcommit_memory", mode).starts_with('2');
}

rlim_t mapping_limit() {
  rlimit space{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &space);
  getrlimit(RLIMIT_DATA, &data);
  return std::min(space.rlim_cur, data.rlim_cur);
}

size_t stack_bytes(const pthread_attr_t* attributes) {
  pthread_attr_t usual;
  pthread_attr_init(&usual);
  size_t bytes = 0;
  pthread_attr_getstacksize(attributes != nullptr ? attributes : &usual, &bytes);
  pthread_attr_destroy(&usual);
  return std::clamp(bytes, kSmallBytes, kLargestBytes);
}

// A thread that uses the GPU gets one however many there are.
Stack* make_stack(size_t bytes, bool uses_gpu) {
  pthread_once(&g_once, set_up);
  if (!g_has_key) return nullptr;
  const rlim_t limit = mapping_limit();
  if (limit != RLIM_INFINITY || !g_overcommits) bytes = kSmallBytes;
  for (auto& spare : g_spares) {
    Stack* stack = spare.exchange(nullptr);
    if (stack != nullptr && stack->bytes == bytes) return stack;
    if (stack != nullptr) unmap(stack);
  }
  if (!uses_gpu && g_stacks >= std::min(kMostStacks, limit / kShareOfLimit / (kGuardBytes + bytes))) return nullptr;
  void* memory =
      mmap(nullptr, kGuardBytes + bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  auto* stack = reinterpret_cast<Stack*>(static_cast<char*>(memory) + kGuardBytes);
  // After mlockall, it would be filled at once. Only then does madvise fail; a sandbox may forbid munlock.
  if (madvise(memory, kGuardBytes + bytes, MADV_DONTNEED) != 0) munlock(memory, kGuardBytes + bytes);
  if (mprotect(stack, bytes, PROT_READ | PROT_WRITE) != 0) {
    munmap(memory, kGuardBytes + bytes);
    return nullptr;
  }
  madvise(stack, bytes, MADV_NOHUGEPAGE);
  stack->bytes = bytes;
  ++g_stacks;
  return stack;
}

void take(Stack* stack) {
  const safe::KeepErrno keep_errno;
  const stack_t own{.ss_sp = stack, .ss_size = stack->bytes};
  if (!has_none() || pthread_setspecific(g_key, stack) != 0) return free_stack(stack);
  t_signal_stack = own;
  set_stack(own);
}

// Ends in a jump, so that the thread's stack shows no frame of the shim's.
void* run_thread(void* pointer) {
  const Stack start = *static_cast<Stack*>(pointer);
  take(static_cast<Stack*>(pointer));
  return start.body(start.argument);
}

}  // namespace

void give_signal_stack() {
  const safe::KeepErrno keep_errno;
  if (Stack* stack = has_none() ? make_stack(kLargestBytes, true) : nullptr) take(stack);
}

bool start_with_signal_stack(decltype(&pthread_create) create, pthread_t* thread, const pthread_attr_t* attributes,
                             ThreadBody body, void* argument) {
  const safe::KeepErrno keep_errno;
  Stack* stack = make_stack(stack_bytes(attributes), false);
  if (stack == nullptr) return false;
  stack->body = body;
  stack->argument = argument;
  if (create(thread, attributes, run_thread, stack) == 0) return true;
  unmap(stack);
  return false;
}

// A handler that runs on it is told so: a sanitizer must know that before it jumps out.
void hide_signal_stack(stack_t* earlier) {
  const stack_t own = t_signal_stack;
  if (own.ss_sp == nullptr) return;
  if (earlier != nullptr && earlier->ss_sp == own.ss_sp && (earlier->ss_flags & SS_ONSTACK) == 0) *earlier = kNone;
  if (has_none()) set_stack(own);
}

}  // namespace ncclguard::crash
