#include "incident/signal_stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "safe/forks.h"
#include "safe/system.h"

namespace ncclguard::incident {
namespace {

// The program's handlers with SA_ONSTACK run here too, so it is as large as a thread's usual stack. Only the pages that
// they touch take memory.
constexpr size_t kStackBytes = 8 << 20;
constexpr size_t kGuardBytes = 64 << 10;
constexpr stack_t kNone{.ss_flags = SS_DISABLE};

// A forked thread keeps its stack.
NCCLGUARD_INHERITED pthread_key_t g_key;
NCCLGUARD_INHERITED std::atomic<bool> g_has_key{false};

// The system calls, which no hook sees.
stack_t current_stack() {
  stack_t current{};
  syscall(SYS_sigaltstack, nullptr, &current);
  return current;
}

bool set_stack(const stack_t& stack) { return syscall(SYS_sigaltstack, &stack, nullptr) == 0; }

bool has_none() { return (current_stack().ss_flags & SS_DISABLE) != 0; }

void free_stack(void* stack) {
  if (current_stack().ss_sp == stack && !set_stack(kNone)) return;
  munmap(static_cast<char*>(stack) - kGuardBytes, kGuardBytes + kStackBytes);
}

}  // namespace

void prepare_signal_stacks() {
  if (!g_has_key) g_has_key = pthread_key_create(&g_key, free_stack) == 0;
}

void give_signal_stack() {
  const safe::KeepErrno keep_errno;
  if (!g_has_key || !has_none()) return;
  void* memory = mmap(nullptr, kGuardBytes + kStackBytes, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return;
  void* stack = static_cast<char*>(memory) + kGuardBytes;
  munlock(memory, kGuardBytes + kStackBytes);  // after mlockall, it would be filled at once
  if (mprotect(stack, kStackBytes, PROT_READ | PROT_WRITE) != 0) return free_stack(stack);
  if (!set_stack({.ss_sp = stack, .ss_size = kStackBytes}) || pthread_setspecific(g_key, stack) != 0) free_stack(stack);
}

// A handler that runs on it is told so: a sanitizer must know that before it jumps out.
void hide_signal_stack(stack_t* earlier) {
  void* stack = g_has_key ? pthread_getspecific(g_key) : nullptr;
  if (stack == nullptr) return;
  if (earlier != nullptr && earlier->ss_sp == stack && (earlier->ss_flags & SS_ONSTACK) == 0) *earlier = kNone;
  if (has_none()) set_stack({.ss_sp = stack, .ss_size = kStackBytes});
}

}  // namespace ncclguard::incident
