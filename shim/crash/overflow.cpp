#include "crash/overflow.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "crash/signals.h"
#include "journal/journal.h"
#include "runtime/arming.h"
#include "safe/large_stack.h"
#include "safe/system.h"

namespace ncclguard::crash {
namespace {

constexpr uintptr_t kRedZone = 128;
constexpr uintptr_t kAlignment = 64;  // of the saved vector registers
constexpr uintptr_t kOwnFrames = 1024;
constexpr uintptr_t kPage = 4096;
constexpr uintptr_t kLargestFrame = 8 << 20;

using Mask = uint64_t;  // the kernel's own signal set

struct Delivery {
  Handler handler;
  siginfo_t* info;
  ucontext_t* context;
  char* low;  // of what is in use on the signal stack
  size_t bytes;
  Mask mask;
};

void set_mask(Mask mask, Mask* earlier = nullptr) {
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, earlier, sizeof mask);
}

uintptr_t stack_pointer_of(const ucontext_t& context) {
#if defined(__x86_64__)
  return static_cast<uintptr_t>(context.uc_mcontext.gregs[REG_RSP]);
#else
  return context.uc_mcontext.sp;
#endif
}

bool holds(const stack_t& stack, uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(stack.ss_sp) < stack.ss_size;
}

// A runtime that makes its own system calls, as Go's does, finds the shim's stack and takes it for its own.
bool is_program_stack(const stack_t& stack) {
  return stack.ss_sp != t_signal_stack.ss_sp ||
         (runtime::armed_here() && (safe::load(journal::process().flags) & format::kMayExitUnseen) != 0);
}

// The kernel reads the set before it refuses the request.
bool has_room(uintptr_t top, uintptr_t bytes) {
  const safe::KeepErrno keep_errno;
  for (uintptr_t page = (top - bytes) & ~(kPage - 1); page < top; page += kPage) {
    if (syscall(SYS_rt_sigprocmask, -1L, page, nullptr, sizeof(Mask)) != 0 && errno == EFAULT) return false;
  }
  return true;
}

template <class Type>
Type* moved(Type* pointer, ptrdiff_t distance) {
  return reinterpret_cast<Type*>(reinterpret_cast<uintptr_t>(pointer) + static_cast<uintptr_t>(distance));
}

void move_pointers([[maybe_unused]] ucontext_t& context, [[maybe_unused]] ptrdiff_t distance) {
#if defined(__x86_64__)
  context.uc_mcontext.fpregs = moved(context.uc_mcontext.fpregs, distance);
#endif
}

// Meanwhile another signal may start at the signal stack's top. So the handler gets a copy of what is there, which is
// then put back with its changes.
void deliver(void* pointer) {
  const Delivery it = *static_cast<Delivery*>(pointer);
  auto* copy = static_cast<char*>(__builtin_alloca_with_align(it.bytes, kAlignment * 8));
  std::memcpy(copy, it.low, it.bytes);
  const auto distance = static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(copy) - reinterpret_cast<uintptr_t>(it.low));
  ucontext_t* context = moved(it.context, distance);
  move_pointers(*context, distance);
  set_mask(it.mask);
  handle_signal(it.handler, SIGSEGV, moved(it.info, distance), context);
  set_mask(~Mask{0});
  move_pointers(*context, -distance);
  std::memcpy(it.low, copy, it.bytes);
}

}  // namespace

void handle_segv(Handler handler, bool wants_signal_stack, siginfo_t* info, void* context) {
  Delivery it{handler, info, static_cast<ucontext_t*>(context)};
  const auto here = reinterpret_cast<uintptr_t>(&it);
  // A handler that chains to this one may pass on less than the kernel gave it.
  if (info == nullptr || context == nullptr) return handle_signal(handler, SIGSEGV, info, context);
  const stack_t stack = it.context->uc_stack;
  const uintptr_t interrupted = stack_pointer_of(*it.context);
  const bool has_switched = holds(stack, here) && holds(stack, reinterpret_cast<uintptr_t>(info)) &&
                            holds(stack, reinterpret_cast<uintptr_t>(context)) && !holds(stack, interrupted);
  if (!has_switched || (wants_signal_stack && is_program_stack(stack)))
    return handle_signal(handler, SIGSEGV, info, context);

  const auto bottom = reinterpret_cast<uintptr_t>(stack.ss_sp);
  const uintptr_t low = std::max((here - kOwnFrames) & ~(kAlignment - 1), bottom);
  it.low = reinterpret_cast<char*>(low);
  it.bytes = bottom + stack.ss_size - low;
  const uintptr_t top = (interrupted - kRedZone) & ~(kAlignment - 1);
  const uintptr_t address = reinterpret_cast<uintptr_t>(info->si_addr);
  const bool is_near = std::max(address, top) - std::min(address, top) < kLargestFrame;
  if ((is_near || !wants_signal_stack) && !has_room(top, it.bytes + kOwnFrames))
    return handle_signal(nullptr, SIGSEGV, info, context);
  if (wants_signal_stack) return handle_signal(handler, SIGSEGV, info, context);
  set_mask(~Mask{0}, &it.mask);
  safe::call_on_stack(deliver, &it, reinterpret_cast<void*>(top));
}

}  // namespace ncclguard::crash
