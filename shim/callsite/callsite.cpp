#include "callsite/callsite.h"

#include <new>

#include "callsite/autograd.h"
#include "callsite/native_stack.h"
#include "callsite/python_stack.h"
#include "loader/heap.h"
#include "safe/system.h"

namespace ncclguard::callsite {
namespace {

format::Site python_site(const python::Runtime* runtime) {
  if (runtime == nullptr) return 0;
  const format::Site backward = pending_backward(*runtime);
  const format::Site own = python::own_site(*runtime, backward);
  return own != 0 ? own | (backward & format::kSiteSampled) : backward;
}

}  // namespace

[[gnu::hot, gnu::noinline]] format::Site here(uint64_t sample_key) {
  const safe::KeepErrno keep_errno;
  // On x86-64 and AArch64 alike, the return address follows the saved frame pointer.
  const uintptr_t* return_slot = static_cast<const uintptr_t*>(__builtin_frame_address(0)) + 1;
  try {
    const python::Runtime* runtime = python::g_runtime.load(std::memory_order_acquire);
    if (const format::Site site = python_site(runtime)) return site;
    if (const format::Site site = native::known_site(return_slot)) return site;
    // A new stack is the time to look for an interpreter: no launch from Python has a stack seen before it was loaded.
    if (runtime == nullptr) {
      if (const format::Site site = python_site(python::find_runtime())) return site;
    }
    return native::unwound_site(return_slot, sample_key);
  } catch (const std::bad_alloc&) {
    loader::warn_of_heap();
    return 0;
  }
}

}  // namespace ncclguard::callsite
