// libunwind, opened on first use from the folder beside the shim. It is never linked: in the global scope its
// _Unwind functions would displace the C++ runtime's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ncclguard::callsite::native {

inline constexpr size_t kMaxNativeDepth = 128;

struct Addresses {
  std::array<uintptr_t, kMaxNativeDepth> innermost_first;
  size_t count = 0;
  bool cut = false;  // the stack goes on
};

// False where libunwind is missing, which is warned about once, and while another thread is opening it.
bool unwinder_ready();

// All of the following need unwinder_ready().

// The return address that is stored at `slot` of the calling thread's stack, and all those further out.
void backtrace_from(const uintptr_t* slot, Addresses& addresses);

// Where each of the calling thread's return addresses is stored, innermost first. Far slower than a backtrace.
void find_return_slots(Addresses& slots);

// The stack of another thread, which is blocked in a system call. Its memory is read with checks throughout.
void backtrace_blocked(uintptr_t stack_pointer, uintptr_t instruction, Addresses& addresses);

}  // namespace ncclguard::callsite::native
