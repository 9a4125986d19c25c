// Marks accesses that are unordered on purpose. Each use says why. It is nothing unless built with ThreadSanitizer.
#pragma once

#if defined(__SANITIZE_THREAD__)
extern "C" void __tsan_ignore_thread_begin();
extern "C" void __tsan_ignore_thread_end();
#endif

namespace ncclguard::safe {

// Returns what `access` does. That must return, and not jump out.
template <class Access>
auto racy(Access access) {
#if defined(__SANITIZE_THREAD__)
  struct Unwatched {
    Unwatched() { __tsan_ignore_thread_begin(); }
    ~Unwatched() { __tsan_ignore_thread_end(); }
  } const unwatched;
#endif
  return access();
}

}  // namespace ncclguard::safe
