// Finding the functions that the job would have called without the shim. Nothing here loads a library.
#pragma once

#include <cstdint>

namespace ncclguard::loader {

using Dlsym = void* (*)(void*, const char*);

// The dlsym that the job would have called: a later preload's, else glibc's. Neither allocates nor locks once found.
Dlsym next_dlsym();

// A symbol of an open library, past every hook. Leaves no dlerror behind.
void* symbol(void* library, const char* name);

// A library that is already loaded, or null. It stays loaded from here on.
void* loaded_library(const char* name);

bool in_shim(const void* address);

struct Extent {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  [[nodiscard]] bool holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - begin < end - begin;
  }
};

// The loaded object that holds an address; empty for generated code.
Extent extent_of(const void* address);
const char* path_of(const void* address);

struct Resolution {
  void* function;
  Extent callers;  // all whose references bind to it, as far as is known
};

// Where `caller`'s reference to `name` would have bound, or null. `family` starts the file name of the libraries that
// define it, which may have been loaded with local scope.
Resolution find_real(const char* name, const char* family, const void* caller);

// `name` from the library that defines `function`, else from any of the family.
void* find_beside(const void* function, const char* name, const char* family);

}  // namespace ncclguard::loader
