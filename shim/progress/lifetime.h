// State that hooks can still use while static and thread-local destructors run.
#pragma once

#include <pthread.h>

namespace ncclguard::progress {

// One object per type, never destroyed.
template <class T>
T& for_process() {
  static T* const object = new T;
  return *object;
}

// One object per type and thread, destroyed when the thread ends. exit() leaves the calling thread's alone.
template <class T>
T& for_thread() {
  static thread_local T* object = nullptr;
  if (object == nullptr) {
    static const pthread_key_t key = [] {
      pthread_key_t made{};
      pthread_key_create(&made, [](void* ended) {
        object = nullptr;
        delete static_cast<T*>(ended);
      });
      return made;
    }();
    object = new T;
    pthread_setspecific(key, object);
  }
  return *object;
}

}  // namespace ncclguard::progress
