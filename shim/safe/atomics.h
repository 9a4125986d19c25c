// Atomic access to plain fields of the journal's records. Signal-safe.
#pragma once

#include <type_traits>

namespace ncclguard::safe {

template <class T>
T load(const T& word) {
  T value;
  __atomic_load(&word, &value, __ATOMIC_ACQUIRE);
  return value;
}

template <class T>
void store(T& word, std::type_identity_t<T> value) {
  __atomic_store(&word, &value, __ATOMIC_RELEASE);
}

// Returns the new value.
template <class T>
T add(T& word, std::type_identity_t<T> amount = 1) {
  return __atomic_add_fetch(&word, amount, __ATOMIC_RELAXED);
}

template <class T>
void set_bits(T& word, std::type_identity_t<T> bits) {
  __atomic_fetch_or(&word, bits, __ATOMIC_RELEASE);
}

template <class T>
void clear_bits(T& word, std::type_identity_t<T> bits) {
  __atomic_fetch_and(&word, ~bits, __ATOMIC_RELEASE);
}

// Stores `value` if the word still holds `expected`.
template <class T>
bool replace(T& word, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return __atomic_compare_exchange(&word, &expected, &value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

template <class T>
void raise_to(T& word, std::type_identity_t<T> value) {
  T seen = load(word);
  while (seen < value && !__atomic_compare_exchange_n(&word, &seen, value, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
  }
}

}  // namespace ncclguard::safe
