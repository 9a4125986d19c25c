// Keeps the shim's own doings out of the report of a job that was built with ThreadSanitizer or MemorySanitizer. Those
// see the shim's calls of the C library, but neither its atomics nor its stores. Signal-safe.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the runtimes' names
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char*, int);  // covers reads too
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void __msan_scoped_disable_interceptor_checks();
[[gnu::weak, gnu::visibility("default")]] void __msan_scoped_enable_interceptor_checks();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace ncclguard::safe {

class HiddenFromSanitizers {
 public:
  HiddenFromSanitizers() {
    if (kShimIsPlain && AnnotateIgnoreWritesBegin != nullptr) [[unlikely]]
      AnnotateIgnoreWritesBegin(nullptr, 0);
    if (__msan_scoped_disable_interceptor_checks != nullptr) [[unlikely]]
      __msan_scoped_disable_interceptor_checks();
  }
  HiddenFromSanitizers(const HiddenFromSanitizers&) = delete;
  HiddenFromSanitizers& operator=(const HiddenFromSanitizers&) = delete;
  ~HiddenFromSanitizers() {
    if (kShimIsPlain && AnnotateIgnoreWritesEnd != nullptr) [[unlikely]]
      AnnotateIgnoreWritesEnd(nullptr, 0);
    if (__msan_scoped_enable_interceptor_checks != nullptr) [[unlikely]]
      __msan_scoped_enable_interceptor_checks();
  }

 private:
#if defined(__SANITIZE_THREAD__)
  static constexpr bool kShimIsPlain = false;
#else
  static constexpr bool kShimIsPlain = true;
#endif
};

}  // namespace ncclguard::safe
