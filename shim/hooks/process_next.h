// The C library's own definition of a function that the shim hooks.
#pragma once

#include <dlfcn.h>

#define NCCLGUARD_LIBC_HOOK extern "C" [[gnu::visibility("default")]]

namespace ncclguard::hooks {

// A constructor finds each ahead of time, since dlsym takes the loader's lock. A hook that runs sooner finds its own.
template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  Function* get() {
    Function* function = __atomic_load_n(&function_, __ATOMIC_RELAXED);
    if (function != nullptr) return function;
    function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    __atomic_store_n(&function_, function, __ATOMIC_RELAXED);
    return function;
  }

 private:
  const char* name_;
  Function* function_ = nullptr;
};

template <class... Functions>
void find_ahead(Next<Functions>&... next) {
  (next.get(), ...);
}

}  // namespace ncclguard::hooks
