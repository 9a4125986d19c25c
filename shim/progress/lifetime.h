// State that hooks can still use while static and thread-local destructors run, and when the heap has run out.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <new>
#include <utility>

namespace ncclguard::progress {

// One object per type, never destroyed. Its constructor must not allocate.
template <class T>
T& for_process() {
  alignas(T) static std::byte storage[sizeof(T)];
  static T* const object = new (storage) T;
  return *object;
}

// One object per type and thread, destroyed when the thread ends. exit() leaves the calling thread's alone.
template <class T>
T& for_thread() {
  static_assert(sizeof(T) <= 64, "static thread-local storage is scarce");
  alignas(T) static thread_local std::byte storage[sizeof(T)];
  static thread_local T* object = nullptr;
  if (object == nullptr) {
    static const pthread_key_t key = [] {
      pthread_key_t made{};
      // A forked child that starts afresh has its parent's key too, so this may run twice.
      pthread_key_create(&made, [](void*) {
        if (T* ended = std::exchange(object, nullptr)) ended->~T();
      });
      return made;
    }();
    object = new (storage) T;
    pthread_setspecific(key, object);
  }
  return *object;
}

}  // namespace ncclguard::progress
